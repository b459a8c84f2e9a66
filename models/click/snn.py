"""Sampling-based Neural Network: a first layer over all ids, pre-trained without labels."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from crossfield.models.base import Inputs, Model, Table
from crossfield.models.click.snn_pretraining import INIT_STD, SampledDAE, SampledRBM
from crossfield.models.features import Features
from crossfield.models.layers import MLP, Score, linear
from crossfield.models.settings import DeepSettings


@dataclass(frozen=True)
class SNNSettings(DeepSettings):
    dim: int = 64
    """Width of the sigmoid first layer."""
    hidden: tuple[int, ...] = (300, 100)
    """Widths of the tanh layers."""
    pretrain: Literal["rbm", "dae"] = "dae"
    """A restricted Boltzmann machine or a denoising autoencoder, run as the stage `sampled`."""
    negatives: int = 2
    """Inactive ids sampled for each feature of a row in that stage."""
    input_dropout: float | None = None
    """Share of the autoencoder's inputs that are zeroed. Unset: 0.2."""


class SNN(Model):
    """z = sigmoid(b + Σ W[id] over all active ids + W' dense);  s = tanh-MLP(z)"""

    paper = "Zhang et al., ECIR 2016"
    Settings = SNNSettings

    def __init__(self, features: Features, settings: SNNSettings) -> None:
        super().__init__(features, settings)
        if settings.pretrain == "rbm" and settings.input_dropout is not None:
            raise ValueError("input_dropout has no effect with pretrain=rbm.")
        self.tables = {"weights": Table(features.fields, settings.dim, INIT_STD)}
        self.bias = nn.Parameter(torch.zeros(settings.dim))
        self.dense = linear(len(features.dense), settings.dim, False) if features.dense else None
        self.deep = MLP(
            settings.dim, settings.hidden, settings.dropout, settings.batch_norm, nn.Tanh
        )
        self.score = Score(self.deep.out)

    def forward(self, inputs: Inputs) -> Tensor:
        total = self.bias + inputs["weights"].sum(1)
        if self.dense is not None:
            total = total + self.dense(inputs.dense)
        return self.score(self.deep(total.sigmoid()))

    def pretraining(self) -> dict[str, Model]:
        stage = SampledRBM if self.settings.pretrain == "rbm" else SampledDAE
        return {"sampled": stage(self.features, self.settings)}

    def start_from(self, stages: Mapping[str, Model]) -> None:
        self.bias.data.copy_(stages["sampled"].get_parameter("hidden_bias"))
