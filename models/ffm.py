"""Field-aware Factorization Machines: an id has a vector for each field that it may meet."""

from dataclasses import dataclass

import torch
from torch import Tensor

from models.base import Inputs, Model, Table
from models.features import Features
from models.layers import FirstOrder, first_order_table
from models.settings import CheckedSettings


@dataclass(frozen=True)
class FFMSettings(CheckedSettings):
    dim: int = 4
    """Width of each vector. An id has one for each feature."""


class FFM(Model):
    """s = w0 + Σ w_i x_i + Σ_{i<j} <v_ij, v_ji> x_i x_j"""

    paper = "Juan et al., RecSys 2016"
    Settings = FFMSettings
    above_diagonal: Tensor

    def __init__(self, features: Features, settings: FFMSettings) -> None:
        super().__init__(features, settings)
        fields = features.as_fields
        self.tables = {
            "vectors": Table(fields, len(fields) * settings.dim),
            "linear": first_order_table(fields),
        }
        self.first_order = FirstOrder()
        above_diagonal = torch.ones(len(fields), len(fields)).triu(1)[:, :, None]
        self.register_buffer("above_diagonal", above_diagonal, persistent=False)

    def forward(self, inputs: Inputs) -> Tensor:
        v = inputs["vectors"].unflatten(2, (len(self.above_diagonal), self.settings.dim))
        pairs = (v * v.transpose(1, 2) * self.above_diagonal).sum((1, 2, 3))
        return self.first_order(inputs["linear"]) + pairs
