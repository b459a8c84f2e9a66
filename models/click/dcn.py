"""Deep & Cross Network: cross layers with a weight vector each, beside an MLP."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from crossfield.models.base import Inputs, Model
from crossfield.models.features import Features
from crossfield.models.layers import MLP, Score, autocast
from crossfield.models.settings import StackedSettings, stacked_width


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
        x0 = autocast(torch.cat([inputs["vectors"], inputs.dense], 1))
        # Every x_l is scale * x_0 + shift, with one scale for each example, so none is formed.
        *x0_w, x0_score = (x0 @ torch.cat([*self.w, self.cross_score.weight.T], 1)).unbind(1)
        scale, shift = inputs.dense.new_ones(x0.shape[0]), torch.zeros_like(self.b[0])
        for dot, w, b in zip(x0_w, self.w, self.b, strict=True):
            scale, shift = scale + scale * dot + shift @ w, shift + b
        return scale * x0_score + self.cross_score(shift) + self.deep_score(self.deep(x0))
