"""All that the fused kernels do not do by themselves in the backward pass."""

from collections.abc import Sequence

from torch import Tensor

from crossfield.pipeline.embedding.collections import EPSILON
from crossfield.pipeline.embedding.decay import WholeTableL2
from crossfield.pipeline.embedding.ftrl import Ftrl
from crossfield.pipeline.embedding.layout import Pack
from crossfield.pipeline.embedding.shards import Kernel, LocalTables, Span


class SparseOptimizer:
    def __init__(
        self, packs: Sequence[Pack], tables: LocalTables, batch_size: int, rows_per_epoch: int
    ) -> None:
        self._kernels = tables.kernels
        self._ftrl = [
            (kernel.pack.optimizer.lr, Ftrl(kernel, batch_size))
            for kernel in tables.kernels
            if kernel.pack.optimizer.name == "ftrl"
        ]
        self.l2 = WholeTableL2(packs, tables, batch_size, rows_per_epoch)
        self._rate_scale = 0.0

    def scale_rates(self, scale: float) -> None:
        """Call before the forward pass."""
        if scale != self._rate_scale:
            self._rate_scale = scale
            for kernel in self._kernels:
                if kernel.fused:
                    kernel.module.set_learning_rate(self._rate(kernel))

    def step(self, step: int) -> None:
        """Call after the backward pass of step number `step`, counted from 1."""
        for kernel in self._kernels:
            if not kernel.fused:
                parameter = kernel.module.weights
                gradients = parameter.grad.split([span.weight.numel() for span in kernel.spans])
                for span, gradient in zip(kernel.spans, gradients, strict=True):
                    _update(span, gradient.view_as(span.weight), self._rate(kernel))
                parameter.grad = None
        for alpha, ftrl in self._ftrl:
            ftrl.step(alpha * self._rate_scale)
        self.l2.after_step(step, self._rate_scale)

    def _rate(self, kernel: Kernel) -> float:
        settings = kernel.pack.optimizer
        return 1.0 if settings.name == "ftrl" else settings.lr * self._rate_scale


def _update(span: Span, gradient: Tensor, rate: float) -> None:
    """The fused kernels' rule, for a replicated table."""
    if span.state is None:
        span.weight.add_(gradient, alpha=-rate)
        return
    rowwise = span.state.dim() == 1
    span.state.add_(gradient.square().mean(dim=1) if rowwise else gradient.square())
    scale = span.state.sqrt().add_(EPSILON)
    span.weight.addcdiv_(gradient, scale.unsqueeze(1) if rowwise else scale, value=-rate)
