"""FinalMLP: two MLPs on differently gated inputs, joined by bilinear heads."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from crossfield.models.base import Inputs, Model, Table
from crossfield.models.features import Features
from crossfield.models.layers import MLP, Score, linear
from crossfield.models.settings import StackedSettings, field_named, stacked_width


@dataclass(frozen=True)
class FinalMLPSettings(StackedSettings):
    hidden: tuple[int, ...] = (400, 400)
    """Widths of the first stream."""
    second_hidden: tuple[int, ...] = (200,)
    """Widths of the second stream."""
    context: tuple[str, ...] = ()
    """Features that the first stream's gate reads, such as the user's. Empty: a learned vector."""
    second_context: tuple[str, ...] = ()
    """The same for the second stream, such as the item's."""
    gate_hidden: tuple[int, ...] = (64,)
    """Widths of each gate's hidden layers."""
    heads: int = 2
    """Bilinear heads. Each stream's last width is a multiple of this."""


class Stream(nn.Module):
    """o = MLP(e * 2·sigmoid(MLP(context)))"""

    def __init__(
        self, width: int, hidden: tuple[int, ...], context: int, settings: FinalMLPSettings
    ) -> None:
        super().__init__()
        if not hidden or hidden[-1] % settings.heads:
            raise ValueError(f"each stream's last width must divide by heads={settings.heads}.")
        self.learned = None if context else nn.Parameter(0.01 * torch.randn(settings.dim))
        gate = MLP(max(context, 1) * settings.dim, settings.gate_hidden)
        self.gate = nn.Sequential(gate, linear(gate.out, width))
        self.deep = MLP(width, hidden, settings.dropout, settings.batch_norm)

    def forward(self, e: Tensor, context: Tensor | None) -> Tensor:
        gate = 2 * self.gate(self.learned if context is None else context.flatten(1)).sigmoid()
        return self.deep(e.to(gate.dtype) * gate)


class FinalMLP(Model):
    """s = b + w_1·o_1 + w_2·o_2 + Σ_head o_1[head]ᵀ W[head] o_2[head]"""

    paper = "Mao et al., AAAI 2023"
    Settings = FinalMLPSettings

    def __init__(self, features: Features, settings: FinalMLPSettings) -> None:
        super().__init__(features, settings)
        self.tables = {"vectors": settings.table(features.as_fields)}
        for table in ("context", "second_context"):  # the gates have vectors of their own
            if names := dict.fromkeys(getattr(settings, table)):
                fields = tuple(field_named(name, features.as_fields, table) for name in names)
                self.tables[table] = Table(fields, settings.dim, pack=False)
        width, heads = stacked_width(self.tables["vectors"]), settings.heads
        self.first = Stream(width, settings.hidden, len(set(settings.context)), settings)
        self.second = Stream(
            width, settings.second_hidden, len(set(settings.second_context)), settings
        )
        first, second = self.first.deep.out, self.second.deep.out
        self.first_score, self.second_score = Score(first), Score(second, bias=False)
        self.w = nn.Parameter(torch.zeros(heads, first // heads, second // heads))

    def forward(self, inputs: Inputs) -> Tensor:
        o1 = self.first(inputs["vectors"], inputs.vectors.get("context"))
        o2 = self.second(inputs["vectors"], inputs.vectors.get("second_context"))
        by_head = o1.unflatten(1, self.w.shape[:2]).transpose(0, 1) @ self.w
        bilinear = (by_head.transpose(0, 1).flatten(1) * o2).sum(1)
        return self.first_score(o1) + self.second_score(o2) + bilinear
