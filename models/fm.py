"""Factorization Machines: a pair's weight is the dot product of two learned vectors."""

from collections.abc import Mapping

from torch import Tensor

from models.base import Inputs, Model, Table
from models.features import Features
from models.layers import FirstOrder, first_order_table, pair_sum
from models.settings import VectorSettings


class FM(Model):
    """s = w0 + Σ w_i x_i + Σ_{i<j} <e_i, e_j>"""

    paper = "Rendle, ICDM 2010"
    Settings = VectorSettings

    def __init__(self, features: Features, settings: VectorSettings) -> None:
        super().__init__(features, settings)
        fields = features.as_fields
        self.tables = {"vectors": Table(fields, settings.dim), "linear": first_order_table(fields)}
        self.first_order = FirstOrder()

    def forward(self, inputs: Inputs) -> Tensor:
        return self.first_order(inputs["linear"]) + pair_sum(inputs["vectors"])


class StartsFromFM(FM):
    """A model on an FM's tables and w0, which a stage named `fm` trains first if `pretrain`."""

    def pretraining(self) -> dict[str, Model]:
        if not self.settings.pretrain:
            return {}
        return {"fm": FM(self.features, VectorSettings(self.settings.dim))}

    def start_from(self, stages: Mapping[str, Model]) -> None:
        if "fm" in stages:
            self.first_order.load_state_dict(stages["fm"].get_submodule("first_order").state_dict())
