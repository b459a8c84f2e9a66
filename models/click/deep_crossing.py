"""Deep Crossing: an embedding layer for each feature, then residual units."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from crossfield.models.base import Inputs, Model
from crossfield.models.features import Features
from crossfield.models.layers import MLP, Score, linear
from crossfield.models.settings import StackedSettings, stacked_width


@dataclass(frozen=True)
class DeepCrossingSettings(StackedSettings):
    hidden: tuple[int, ...] = (256, 128, 64)
    """Inner width of each residual unit."""


class DeepCrossing(Model):
    """x = [ReLU(W_j x_j + b_j) for each j; dense];  x ← ReLU(x + W2 ReLU(W1 x + b1) + b2)"""

    paper = "Shan et al., KDD 2016"
    Settings = DeepCrossingSettings

    def __init__(self, features: Features, settings: DeepCrossingSettings) -> None:
        super().__init__(features, settings)
        self.tables = {"vectors": settings.table(features.fields)}
        embedded = stacked_width(self.tables["vectors"])
        width = embedded + len(features.dense)
        self.embedding_bias = nn.Parameter(torch.full((embedded,), 0.05))  # no unit starts dead
        self.units = nn.ModuleList(
            nn.Sequential(
                MLP(width, [inner], settings.dropout, settings.batch_norm), linear(inner, width)
            )
            for inner in settings.hidden
        )
        self.score = Score(width)

    def forward(self, inputs: Inputs) -> Tensor:
        x = torch.cat([(inputs["vectors"] + self.embedding_bias).relu(), inputs.dense], 1)
        for unit in self.units:
            x = (x + unit(x)).relu()
        return self.score(x)
