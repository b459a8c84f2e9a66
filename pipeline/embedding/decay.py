"""L2 over whole tables, which FBGEMM's own weight decay is not: that skips rows not looked up.

Each step divides a row by 1 + λ·(its step size). The steps are applied several at a time, in a
sweep whose period grows with the tables, so that the cost of a step does not. With Adagrad, a row
that was never looked up has no step size yet, and is left alone.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from crossfield.pipeline.embedding.collections import EPSILON
from crossfield.pipeline.embedding.layout import Pack
from crossfield.pipeline.embedding.shards import Kernel, LocalTables, Span

SWEPT_VALUES = 1 << 20  # at a time, which bounds the temporaries
FP16_STEP = 1 << 13  # between neighbouring fp16 values, in the bits of an fp32
HOST_SWEEP_COST = 64  # a GPU reads its own memory about this much faster than the host's


@dataclass
class _Debt:
    kernel: Kernel
    period: int
    steps: int = 0  # since its last sweep
    rate_scales: float = 0.0  # their sum


class WholeTableL2:
    def __init__(
        self, packs: Sequence[Pack], tables: LocalTables, batch_size: int, rows_per_epoch: int
    ) -> None:
        self._tables, self._rows_per_epoch = tables, rows_per_epoch
        rows = sum(stored.rows for pack in packs if _decays(pack) for stored in pack.stored)
        period = 1 + rows // (8 * batch_size + 16384)
        self._debts = [
            _Debt(kernel, period * (HOST_SWEEP_COST if kernel.cached else 1))
            for kernel in tables.kernels
            if _decays(kernel.pack)
        ]

    def after_step(self, step: int, rate_scale: float) -> None:
        for debt in self._debts:
            debt.steps += 1
            debt.rate_scales += rate_scale
            if step % debt.period == 0:
                self._pay(debt)

    def settle(self) -> None:
        """Apply what is owed, as evaluating and saving need."""
        for debt in self._debts:
            if debt.steps:
                self._pay(debt)

    def _pay(self, debt: _Debt) -> None:
        settings = debt.kernel.pack.optimizer
        strength = (
            settings.l2_for(self._rows_per_epoch) * settings.lr * debt.rate_scales / debt.steps
        )
        with self._tables.uncached() if debt.kernel.cached else contextlib.nullcontext():
            for span in debt.kernel.spans:
                _shrink(span, strength, debt.steps)
        debt.steps, debt.rate_scales = 0, 0.0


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
