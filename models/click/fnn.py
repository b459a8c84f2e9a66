"""Factorisation-machine supported Neural Network: a trained FM's weights feed tanh layers."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from crossfield.models.base import Inputs
from crossfield.models.click.fm import FM
from crossfield.models.features import Features
from crossfield.models.layers import MLP, Score
from crossfield.models.settings import DeepSettings


@dataclass(frozen=True)
class FNNSettings(DeepSettings):
    hidden: tuple[int, ...] = (200, 300, 100)
    """Widths of the tanh layers."""


class FNN(FM):
    """z = (w0, w_1, v_1, …, w_F, v_F), first trained as an FM;  s = tanh-MLP(z)"""

    paper = "Zhang et al., ECIR 2016"
    Settings = FNNSettings
    pretrain = True

    def __init__(self, features: Features, settings: FNNSettings) -> None:
        super().__init__(features, settings)
        width = 1 + len(features.as_fields) * (1 + settings.dim)
        self.deep = MLP(width, settings.hidden, settings.dropout, settings.batch_norm, nn.Tanh)
        self.score = Score(self.deep.out)

    def first_layer(self, inputs: Inputs) -> Tensor:
        by_field = torch.cat([inputs["linear"], inputs["vectors"]], 2).flatten(1)
        return torch.cat([self.first_order.bias.expand(by_field.shape[0], 1), by_field], 1)

    def forward(self, inputs: Inputs) -> Tensor:
        return self.score(self.deep(self.first_layer(inputs)))
