"""The first-order term, and products of pairs of field vectors."""

from typing import Any

import torch
from torch import Tensor, nn

from crossfield.models.base import Table
from crossfield.models.features import Field


def first_order_table(fields: tuple[Field, ...], group: str = "embedding") -> Table:
    """One weight for each id, starting at zero."""
    return Table(fields, 1, init_std=0.0, group=group)


class FirstOrder(nn.Module):
    """w0 + Σ w_i x_i: [B, F, 1] → [B]."""

    def __init__(self) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(()))

    def forward(self, weights: Tensor) -> Tensor:
        return self.bias + weights.sum((1, 2))


class _BiInteraction(torch.autograd.Function):
    """The derivative by e_i is Σ_j e_j - e_i: one pass over e, where autograd would take four."""

    @staticmethod
    def forward(context: Any, e: Tensor) -> Tensor:
        total = e.sum(1)
        context.save_for_backward(e, total)
        return 0.5 * (total.square() - e.square().sum(1))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        (e, total), (g,) = context.saved_tensors, gradients
        return torch.addcmul((g * total)[:, None], e, -g[:, None])


def bi_interaction(e: Tensor) -> Tensor:
    """Σ_{i<j} e_i * e_j, in time linear in F: [B, F, d] → [B, d]."""
    return _BiInteraction.apply(e)


def pair_sum(e: Tensor) -> Tensor:
    """Σ_{i<j} <e_i, e_j>: [B, F, d] → [B]."""
    return bi_interaction(e).sum(1)


class Pairs(nn.Module):
    """The P pairs of fields i < j, ordered by i; or with `diagonal`, i ≤ j."""

    i: Tensor
    j: Tensor

    def __init__(self, fields: int, diagonal: bool = False) -> None:
        super().__init__()
        if fields < 2:
            raise ValueError("it multiplies pairs of features, and the data has only one.")
        i, j = torch.triu_indices(fields, fields, 0 if diagonal else 1)
        self.register_buffer("i", i.clone(), persistent=False)
        self.register_buffer("j", j.clone(), persistent=False)
        self.count = len(i)

    def dots(self, e: Tensor) -> Tensor:
        """<e_i, e_j>: [B, F, d] → [B, P]."""
        return columns((e @ e.mT).flatten(1), self.i * e.shape[1] + self.j)

    def products(self, e: Tensor) -> Tensor:
        """e_i * e_j: [B, F, d] → [d, P, B]. With the batch last, all loops over it vectorise."""
        e = autocast(e).permute(2, 1, 0).contiguous()
        return e.index_select(1, self.i) * e.index_select(1, self.j)


def columns(x: Tensor, chosen: Tensor) -> Tensor:
    """x[:, chosen], by the quickest route."""
    return x.gather(1, chosen.expand(x.shape[0], -1))


def autocast(x: Tensor) -> Tensor:
    """x in the precision of matrix products, for large element-wise work that feeds one."""
    enabled = torch.is_autocast_enabled(x.device.type)
    return x.to(torch.get_autocast_dtype(x.device.type)) if enabled else x
