"""Chosen entries of a matrix product, in three passes over the large operand."""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")


def sampled_dot(rows: Tensor, codes: Tensor, owners: Tensor) -> Tensor:
    """<rows[n], codes[owners[n]]>: [N, d], [B, d] and ascending [N] → [N]."""
    if torch.compiler.is_exporting() or rows.shape[0] == 0:
        return (rows * codes[owners]).sum(dim=1)
    with torch.autocast(rows.device.type, enabled=False):
        return _SampledDot.apply(rows.to(codes.dtype), codes, owners)


class _SampledDot(torch.autograd.Function):
    """Never builds codes[owners], nor its gradient."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, codes: Tensor, owners: Tensor) -> Tensor:
        each = torch.arange(len(rows), device=rows.device)
        bounds = torch.searchsorted(owners, torch.arange(len(codes) + 1, device=rows.device))
        ctx.save_for_backward(rows, codes, owners, each, bounds)
        chosen = torch.sparse_csr_tensor(
            bounds, each, rows.new_zeros(len(rows)), (len(codes), len(rows)), check_invariants=False
        )
        return torch.sparse.sampled_addmm(chosen, codes, rows.T).values()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        rows, codes, owners, each, bounds = (saved.detach() for saved in ctx.saved_tensors)
        weights = gradients[0].contiguous()
        return (
            embedding_bag(owners, codes, each, mode="sum", per_sample_weights=weights),
            embedding_bag(each, rows, bounds[:-1], mode="sum", per_sample_weights=weights),
            None,
        )
