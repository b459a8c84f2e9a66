"""FTRL-Proximal (McMahan et al., KDD 2013) on a fused table.

FBGEMM has no FTRL, but a table of width 1 is padded to 4 columns anyway. They hold (w, -g, z, n).
The kernel runs SGD at rate 1 and only the second column gets a gradient, so after a backward pass
it holds minus the batch's gradient, on the rank that owns the row.
"""

from typing import Any

import torch
from torch import Tensor, nn

from crossfield.pipeline.embedding.shards import Kernel

BETA = 1.0


class Ftrl:
    def __init__(self, kernel: Kernel, batch_size: int) -> None:
        self._kernel = kernel
        self._batch_size = batch_size  # FTRL's constants are for the summed loss, not the mean
        self._lookup: tuple[Tensor, Tensor] | None = None
        if kernel.fused:
            kernel.module.register_forward_pre_hook(self._remember_lookup, with_kwargs=True)

    def step(self, alpha: float) -> None:
        if self._lookup is None:  # replicated, and so small
            for span in self._kernel.spans:
                span.weight.copy_(self._updated(span.weight, alpha))
            return
        module = self._kernel.module
        ids, offsets = self._lookup
        first_rows = module.weights_offsets // 4  # by field
        counts = offsets[:: (len(offsets) - 1) // len(first_rows)].diff()
        touched = ids + first_rows.repeat_interleave(counts, output_size=len(ids))
        rows = (module.weights_dev if ids.is_cuda else module.weights_host).detach().view(-1, 4)
        rows[touched] = self._updated(rows[touched], alpha)  # repeated ids write equal values

    def _remember_lookup(self, module: nn.Module, args: Any, kwargs: dict[str, Tensor]) -> None:
        self._lookup = kwargs["indices"], kwargs["offsets"]

    def _updated(self, rows: Tensor, alpha: float) -> Tensor:
        settings = self._kernel.pack.optimizer
        l2 = settings.l2_for(rows_per_epoch=1)  # both forms are against the summed loss here
        w, minus_g, z, n = rows.unbind(1)
        g = -minus_g * self._batch_size
        new_n = n + g * g
        z = z + g - w * (new_n.sqrt() - n.sqrt()) / alpha
        shrunk = z.sign() * (z.abs() - settings.l1).clamp(min=0)
        new_w = -shrunk / ((BETA + new_n.sqrt()) / alpha + l2)
        return torch.stack([new_w.where(g != 0, w), torch.zeros_like(g), z, new_n], dim=1)
