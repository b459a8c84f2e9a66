"""A permutation whose gradient is one too. On CPUs, half the cost of TorchRec's `regroup`."""

from functools import cache
from typing import Any

import torch
from torch import Tensor


def reorder(rows: Tensor, order: tuple[int, ...]) -> Tensor:
    """rows[:, order], for a permutation and a CPU tensor."""
    return _Reorder.apply(rows, *_both_ways(order))


@cache
def _both_ways(order: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    there = torch.tensor(order)
    return there, there.argsort()


class _Reorder(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, there: Tensor, back: Tensor) -> Tensor:
        context.save_for_backward(back)
        return rows.index_select(1, there)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return gradients[0].contiguous().index_select(1, *context.saved_tensors), None, None
