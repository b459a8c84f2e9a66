"""Cross-entropy of many queries over many items, without ever holding all their scores."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

SCORES_AT_ONCE = {"cpu": 1 << 20, "cuda": 1 << 26}
FEWEST_QUERIES = 256  # at once: each chunk also adds to the whole of the items' gradient


def softmax_loss(
    queries: Tensor,
    items: Tensor,
    targets: Tensor,
    log_chances: Tensor | None = None,
) -> Tensor:
    """[1]: the sum over queries of −log softmax(queries · itemsᵀ − log_chances)[target]."""
    device = queries.device.type
    dtype = torch.bfloat16 if torch.is_autocast_enabled(device) else queries.dtype
    with torch.autocast(device, enabled=False):
        return _Softmax.apply(queries, items, targets[:, None], log_chances, dtype)


def from_all_workers(own: Tensor) -> Tensor:
    """Every worker's rows, in order of rank. Each gets the gradient of all workers for its own."""
    if not dist.is_initialized() or dist.get_world_size() == 1:
        return own
    return _Gather.apply(own)


class _Softmax(torch.autograd.Function):
    """Takes the gradients with the loss, while a chunk's scores are still in cache."""

    @staticmethod
    def forward(
        context: Any,
        queries: Tensor,
        items: Tensor,
        targets: Tensor,
        log_chances: Tensor | None,
        dtype: torch.dtype,
    ) -> Tensor:
        to_queries, to_items = torch.empty_like(queries), items.new_zeros(items.T.shape)
        chances = queries.new_empty(len(queries), 1)
        queries, items = queries.to(dtype), items.to(dtype)
        columns = items.T.contiguous()
        shifts = None if log_chances is None else -log_chances.to(dtype)
        size = max(SCORES_AT_ONCE[queries.device.type] // max(len(items), 1), FEWEST_QUERIES)
        for start in range(0, len(queries), size):
            rows = slice(start, start + size)
            some, own = queries[rows], targets[rows]
            scores = some @ columns if shifts is None else torch.addmm(shifts, some, columns)
            errors = scores.softmax(1)
            chances[rows] = errors.gather(1, own)
            errors.scatter_(1, own, (chances[rows] - 1).to(dtype))
            to_queries[rows] = errors @ items
            to_items += some.T @ errors
        context.save_for_backward(to_queries, to_items.T.contiguous())
        return -chances.clamp(min=torch.finfo(dtype).tiny).log().sum(0)

    @staticmethod
    def backward(context: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradient * scale for gradient in context.saved_tensors), None, None, None


class _Gather(torch.autograd.Function):
    """As a sum, since the workers' counts of rows may differ."""

    @staticmethod
    def forward(context: Any, own: Tensor) -> Tensor:
        counts = own.new_zeros(dist.get_world_size(), dtype=torch.long)
        counts[dist.get_rank()] = len(own)
        dist.all_reduce(counts)
        start = int(counts[: dist.get_rank()].sum())
        context.rows = slice(start, start + len(own))
        whole = own.new_zeros(int(counts.sum()), *own.shape[1:])
        whole[context.rows] = own
        dist.all_reduce(whole)
        return whole

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        total = gradient.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total[context.rows]
