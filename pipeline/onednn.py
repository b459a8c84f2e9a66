"""fp32 linear layers through oneDNN, which is far quicker than MKL on AMD processors."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

AVAILABLE = torch.backends.mkldnn.is_available()
MIN_MULTIPLICATIONS = 1 << 24  # below this, oneDNN's set-up costs more than it saves


@cache
def pays_in_training() -> bool:
    """MKL leaves AVX-512 unused on AMD processors. Elsewhere the two are about as quick."""
    abilities = torch.cpu.get_capabilities()
    return bool(abilities.get("avx512_f")) and "AMD" in abilities.get("cpu_name", "")


class OneDnnLinear(TorchFunctionMode):
    """Inside this block, and in this thread, large `linear` calls take oneDNN."""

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
    if large and plain and AVAILABLE:
        return _product(input, weight, bias)
    return functional.linear(input, weight, bias)


# An operator of its own, as the compiler takes oneDNN's to have constant weights.
@torch.library.custom_op("crossfield::linear", mutates_args=())
def _product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def _remember(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])


def _gradients(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
    (x, weight), needs = ctx.saved_tensors, ctx.needs_input_grad
    rows = g.reshape(-1, len(weight))
    return (
        _product(g, weight.T, None) if needs[0] else None,
        _product(rows.T.contiguous(), x.reshape(len(rows), -1).T, None) if needs[1] else None,
        rows.sum(0) if needs[2] else None,
    )


_product.register_fake(lambda x, weight, _: x.new_empty(*x.shape[:-1], len(weight)))
_product.register_autograd(_gradients, setup_context=_remember)
