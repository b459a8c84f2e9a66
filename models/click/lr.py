"""Logistic regression: one weight for each id."""

from torch import Tensor

from crossfield.models.base import Inputs, Model
from crossfield.models.features import Features
from crossfield.models.layers import FirstOrder, first_order_table
from crossfield.models.settings import CheckedSettings


class LR(Model):
    """s = w0 + Σ w_i x_i"""

    paper = "Richardson et al., WWW 2007"
    Settings = CheckedSettings

    def __init__(self, features: Features, settings: CheckedSettings) -> None:
        super().__init__(features, settings)
        self.tables = {"linear": first_order_table(features.as_fields)}
        self.first_order = FirstOrder()

    def forward(self, inputs: Inputs) -> Tensor:
        return self.first_order(inputs["linear"])
