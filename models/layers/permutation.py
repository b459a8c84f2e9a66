"""A permutation whose gradient is one too, which is quicker than adding rows up."""

from typing import Any

import torch
from torch import Tensor


def permuted(x: Tensor, axis: int, there: Tensor, back: Tensor) -> Tensor:
    """`back` is the inverse of `there`."""
    return _Permuted.apply(x, axis, there, back)


class _Permuted(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, axis: int, there: Tensor, back: Tensor) -> Tensor:
        context.axis = axis
        context.save_for_backward(back)
        return x.index_select(axis, there)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (back,) = context.saved_tensors
        return gradients[0].contiguous().index_select(context.axis, back), None, None, None
