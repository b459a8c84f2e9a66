"""Field-aware Factorization Machines: an id has a vector for each field that it may meet."""

from dataclasses import dataclass

import torch
from torch import Tensor

from crossfield.models.base import Inputs, Model, Table
from crossfield.models.features import Features
from crossfield.models.layers import FirstOrder, Pairs, columns, first_order_table
from crossfield.models.settings import CheckedSettings


@dataclass(frozen=True)
class FFMSettings(CheckedSettings):
    dim: int = 4
    """Width of each vector. An id has one for each feature."""


class FFM(Model):
    """s = w0 + Σ w_i x_i + Σ_{i<j} <v_ij, v_ji> x_i x_j"""

    paper = "Juan et al., RecSys 2016"
    Settings = FFMSettings
    pair_columns: Tensor

    def __init__(self, features: Features, settings: FFMSettings) -> None:
        super().__init__(features, settings)
        fields = features.as_fields
        self.tables = {
            "vectors": Table(fields, len(fields) * settings.dim),
            "linear": first_order_table(fields),
        }
        self.first_order = FirstOrder()
        pairs = Pairs(len(fields))
        v = torch.arange(len(fields) ** 2 * settings.dim).view(len(fields), len(fields), -1)
        pair_columns = torch.stack([v[pairs.i, pairs.j], v[pairs.j, pairs.i]]).flatten()
        self.register_buffer("pair_columns", pair_columns, persistent=False)

    def forward(self, inputs: Inputs) -> Tensor:
        v_ij, v_ji = columns(inputs["vectors"].flatten(1), self.pair_columns).chunk(2, 1)
        return self.first_order(inputs["linear"]) + (v_ij * v_ji).sum(1)
