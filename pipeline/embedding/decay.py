"""L2 over whole tables, which FBGEMM's own weight decay is not: that skips rows not looked up.

Each step divides a row by 1 + λ·(its step size). The steps are applied several at a time, in a
sweep whose period grows with the tables, so that the cost of a step does not. With Adagrad, a row
that was never looked up has no step size yet, and is left alone.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from crossfield.pipeline.embedding.collections import EPSILON
from crossfield.pipeline.embedding.layout import Pack
from crossfield.pipeline.embedding.shards import LocalTables, Span

SWEPT_VALUES = 1 << 20  # at a time, which bounds the temporaries
FP16_STEP = 1 << 13  # between neighbouring fp16 values, in the bits of an fp32


class WholeTableL2:
    def __init__(
        self, packs: Sequence[Pack], tables: LocalTables, batch_size: int, rows_per_epoch: int
    ) -> None:
        self._tables, self._rows_per_epoch = tables, rows_per_epoch
        self._kernels = [kernel for kernel in tables.kernels if _decays(kernel.pack)]
        rows = sum(stored.rows for pack in packs if _decays(pack) for stored in pack.stored)
        self._period = 1 + rows // (8 * batch_size + 16384)
        self._steps, self._rate_scales = 0, 0.0  # since the last sweep

    def after_step(self, step: int, rate_scale: float) -> None:
        self._steps += 1
        self._rate_scales += rate_scale
        if step % self._period == 0:
            self.settle()

    def settle(self) -> None:
        """Apply what is owed, as evaluating and saving need."""
        if self._steps and self._kernels:
            with self._tables.uncached():
                for kernel in self._kernels:
                    settings = kernel.pack.optimizer
                    l2 = settings.l2_for(self._rows_per_epoch)
                    strength = l2 * settings.lr * self._rate_scales / self._steps
                    for span in kernel.spans:
                        _shrink(span, strength, self._steps)
        self._steps, self._rate_scales = 0, 0.0


def _decays(pack: Pack) -> bool:
    return pack.optimizer.l2_for(1) > 0 and pack.optimizer.name != "ftrl"


def _shrink(span: Span, strength: float, steps: int) -> None:
    chunk = max(SWEPT_VALUES // span.weight.shape[1], 1)
    if span.state is None:
        for weight in span.weight.split(chunk):
            _multiply(weight, (1 + strength) ** -steps)
        return
    for weight, state in zip(span.weight.split(chunk), span.state.split(chunk), strict=True):
        factor = torch.sign(state).mul_(strength).div_(state.sqrt().add_(EPSILON))
        factor.log1p_().mul_(-steps).exp_()
        _multiply(weight, factor if state.dim() == 2 else factor.unsqueeze(1))


def _multiply(weight: Tensor, factor: Tensor | float) -> None:
    """fp16 is rounded by chance, since the nearest value is mostly the old one."""
    if weight.dtype != torch.float16:
        weight.mul_(factor)
        return
    bits = (weight.float() * factor).view(torch.int32)
    bits += torch.randint_like(bits, FP16_STEP)
    weight.copy_((bits & -FP16_STEP).view(torch.float32))
