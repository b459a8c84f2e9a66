"""Deep & Cross Network: cross layers with a weight vector each, beside an MLP."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from models.base import Inputs, Model
from models.features import Features
from models.layers import MLP, Score
from models.settings import StackedSettings, stacked_width


@dataclass(frozen=True)
class DCNSettings(StackedSettings):
    cross_layers: int = 3
    """Each raises the degree of the feature products by one."""


class DCN(Model):
    """x_{l+1} = x_0 (x_l·w_l) + b_l + x_l;  s = w·[x_L; MLP(x_0)] + b"""

    paper = "Wang et al., ADKDD 2017"
    Settings = DCNSettings

    def __init__(self, features: Features, settings: DCNSettings) -> None:
        super().__init__(features, settings)
        self.tables = {"vectors": settings.table(features.fields)}
        width = stacked_width(self.tables["vectors"]) + len(features.dense)
        layers = range(settings.cross_layers)
        self.w = nn.ParameterList(torch.randn(width, 1) / width for _ in layers)
        self.b = nn.ParameterList(torch.zeros(width) for _ in layers)
        self.deep = MLP(width, settings.hidden, settings.dropout, settings.batch_norm)
        self.cross_score, self.deep_score = Score(width), Score(self.deep.out, bias=False)

    def forward(self, inputs: Inputs) -> Tensor:
        x = x0 = torch.cat([inputs["vectors"], inputs.dense], 1)
        for w, b in zip(self.w, self.b, strict=True):
            x = x0 * (x @ w).to(x.dtype) + b + x
        return self.cross_score(x) + self.deep_score(self.deep(x0))
