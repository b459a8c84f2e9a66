"""Biased matrix factorization: the usual baseline for rating prediction."""

from dataclasses import dataclass

from torch import Tensor

from crossfield.models.base import Inputs, Table
from crossfield.models.collaborative.user_item import RatingModel
from crossfield.models.features import Features
from crossfield.models.settings import CheckedSettings


@dataclass(frozen=True)
class MFSettings(CheckedSettings):
    dim: int = 128
    """Width of each user's and item's vector."""


class MF(RatingModel):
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

    def score_all(self, users: Inputs, items: Inputs) -> Tensor:
        p, q = users["vectors"][:, 0], items["vectors"][:, 1]
        return self.rating(users["biases"][:, 0] + items["biases"][:, 1].T + p @ q.T)
