"""Fusing Cross Network, also called DCNv3: two cross networks and no MLP."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from crossfield.models.base import Inputs, Loss, Model, Outputs, Table
from crossfield.models.features import Features
from crossfield.models.layers import BatchNorm, Dropout, Score, linear
from crossfield.models.settings import VectorSettings

LINEAR, EXPONENTIAL = "linear branch", "exponential branch"


@dataclass(frozen=True)
class FCNSettings(VectorSettings):
    linear_layers: int = 2
    """Layers that each raise the degree of the feature products by one."""
    exponential_layers: int = 2
    """Layers that each double that degree."""
    dropout: float = 0.0
    """Share of each layer's outputs dropped in training."""
    batch_norm: bool = False
    """Normalise each layer's W x over the batch."""


class CrossLayer(nn.Module):
    """c = W x at half width;  x ← anchor * ([c; c * ReLU(LayerNorm(c))] + b) + x"""

    def __init__(self, width: int, settings: FCNSettings) -> None:
        super().__init__()
        half = (width + 1) // 2
        self.w = linear(width, half, bias=False)
        self.batch_norm = BatchNorm(half) if settings.batch_norm else nn.Identity()
        self.layer_norm = nn.LayerNorm(half)
        self.b = nn.Parameter(torch.rand(width))
        self.dropout = Dropout(settings.dropout)

    def forward(self, x: Tensor, anchor: Tensor) -> Tensor:
        c = self.batch_norm(self.w(x)).to(x.dtype)
        g = torch.cat([c, c * self.layer_norm(c).relu()], 1)[:, : x.shape[1]] + self.b
        return self.dropout(anchor * g + x)


class FCN(Model):
    """s = the mean of two branches' logits: one crosses x_l with x_0, the other with itself"""

    paper = "Li et al., arXiv 2024"
    Settings = FCNSettings

    def __init__(self, features: Features, settings: FCNSettings) -> None:
        super().__init__(features, settings)
        self.tables = {"vectors": Table(features.as_fields, settings.dim)}
        width = len(features.as_fields) * settings.dim
        self.linear, self.exponential = (
            nn.ModuleList(CrossLayer(width, settings) for _ in range(layers))
            for layers in (settings.linear_layers, settings.exponential_layers)
        )
        self.linear_score, self.exponential_score = Score(width), Score(width)

    def forward(self, inputs: Inputs) -> Tensor | Outputs:
        x = y = x0 = inputs["vectors"].flatten(1)
        for layer in self.linear:
            x = layer(x, x0)
        for layer in self.exponential:
            y = layer(y, y)
        a, b = self.linear_score(x), self.exponential_score(y)
        s = (a + b) / 2
        return {self.features.target.name: s, LINEAR: a, EXPONENTIAL: b} if self.training else s

    def example_losses(self, outputs: Outputs, loss: Loss) -> Tensor:
        """L + Σ_branch max(0, L_k − L) L_k: a branch counts by how far it is behind."""
        target = self.features.target.name
        losses = torch.stack(
            [loss.of(target, outputs[k]) for k in (target, LINEAR, EXPONENTIAL)], 1
        )
        means = loss.batch_mean(losses)
        return losses[:, 0] + (losses[:, 1:] * (means[1:] - means[0]).clamp(min=0)).sum(1)
