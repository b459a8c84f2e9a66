"""DLRM: the dense inputs become one more vector, and all dot products feed an MLP."""

from dataclasses import dataclass

import torch
from torch import Tensor

from crossfield.models.base import Inputs, Model, Table
from crossfield.models.features import Features
from crossfield.models.layers import MLP, Pairs, Score
from crossfield.models.settings import DeepSettings


@dataclass(frozen=True)
class DLRMSettings(DeepSettings):
    bottom: tuple[int, ...] = ()
    """Widths of the dense inputs' layers, before their last one of width `dim`."""


class DLRM(Model):
    """z = MLP(dense);  s = MLP([z; the dot product of each pair among z, e_1, …, e_F])"""

    paper = "Naumov et al., arXiv 2019"
    Settings = DLRMSettings

    def __init__(self, features: Features, settings: DLRMSettings) -> None:
        super().__init__(features, settings)
        dense = len(features.dense)
        if settings.bottom and not dense:
            raise ValueError("bottom has no effect, as the data has no dense column.")
        self.tables = {"vectors": Table(features.fields, settings.dim, init_std=0.05)}
        self.bottom = MLP(dense, [*settings.bottom, settings.dim]) if dense else None
        self.pairs = Pairs(len(features.fields) + bool(dense))
        width = self.pairs.count + (settings.dim if dense else 0)
        self.top = MLP(width, settings.hidden, settings.dropout, settings.batch_norm)
        self.score = Score(self.top.out)

    def forward(self, inputs: Inputs) -> Tensor:
        e = inputs["vectors"]
        if self.bottom is None:
            return self.score(self.top(self.pairs.dots(e)))
        z = self.bottom(inputs.dense)
        dots = self.pairs.dots(torch.cat([z[:, None], e.to(z.dtype)], 1))
        return self.score(self.top(torch.cat([z, dots], 1)))
