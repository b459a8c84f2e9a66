"""fp32 linear layers through oneDNN, which is far quicker than MKL on AMD processors."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

MIN_MULTIPLICATIONS = 1 << 24  # below this, oneDNN's set-up costs more than it saves


class OneDnnLinear(TorchFunctionMode):
    """Inside this block, and in this thread, large `linear` calls take oneDNN. No gradients."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        chosen = _linear if func is functional.linear else func
        return chosen(*args, **(kwargs or {}))


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if torch.compiler.is_exporting():  # comparing sizes would fix the number of rows
        return functional.linear(input, weight, bias)
    large = weight.dim() == 2 and input.numel() * len(weight) >= MIN_MULTIPLICATIONS
    plain = input.is_cpu and input.dtype == torch.float32 and (bias is None or bias.dim() == 1)
    if large and plain and torch.backends.mkldnn.is_available():
        return torch.ops.mkldnn._linear_pointwise(input, weight, bias, "none", [], "")
    return functional.linear(input, weight, bias)
