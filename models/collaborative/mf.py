"""Biased matrix factorization: the usual baseline for rating prediction."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from crossfield.models.base import Inputs, Table
from crossfield.models.collaborative.user_item import DotProductModel, RatingModel
from crossfield.models.features import Features
from crossfield.models.settings import CheckedSettings


@dataclass(frozen=True)
class MFSettings(CheckedSettings):
    dim: int = 128
    """Width of each user's and item's vector."""


class MF(RatingModel, DotProductModel):
    """r = μ + b_u + b_i + <p_u, q_i>"""

    paper = "Koren, Bell and Volinsky, IEEE Computer 2009"
    Settings = MFSettings
    task = "rating"

    def __init__(self, features: Features, settings: MFSettings) -> None:
        super().__init__(features, settings)
        self.tables = {
            "vectors": Table((self.user, self.item), settings.dim),
            "biases": Table((self.user, self.item), 1, init_std=0.0, group="bias"),
        }

    def forward(self, inputs: Inputs) -> Tensor:
        p, q = inputs["vectors"].unbind(dim=1)
        return self.clipped(self.rating(inputs["biases"].sum(dim=(1, 2)) + (p * q).sum(dim=1)))

    def queries(self, users: Inputs) -> Tensor:
        own = pad(self.scale.spread * users["vectors"][:, 0], (0, 1), value=self.scale.spread)
        return torch.cat([own, self.rating(users["biases"][:, 0])], 1)

    def items(self, items: Inputs) -> Tensor:
        return pad(torch.cat([items["vectors"][:, 1], items["biases"][:, 1]], 1), (0, 1), value=1)
