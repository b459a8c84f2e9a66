"""Factorization Machines: a pair's weight is the dot product of two learned vectors."""

from collections.abc import Mapping

from torch import Tensor

from crossfield.models.base import Inputs, Model, Table
from crossfield.models.features import Features
from crossfield.models.layers import FirstOrder, first_order_table, pair_sum
from crossfield.models.settings import VectorSettings


class FM(Model):
    """s = w0 + Σ w_i x_i + Σ_{i<j} <e_i, e_j>"""

    paper = "Rendle, ICDM 2010"
    Settings = VectorSettings
    pretrain = False  # a model on these tables may start from an FM, trained as the stage `fm`

    def __init__(self, features: Features, settings: VectorSettings) -> None:
        super().__init__(features, settings)
        fields = features.as_fields
        self.tables = {"vectors": Table(fields, settings.dim), "linear": first_order_table(fields)}
        self.first_order = FirstOrder()

    def forward(self, inputs: Inputs) -> Tensor:
        return self.first_order(inputs["linear"]) + pair_sum(inputs["vectors"])

    def pretraining(self) -> dict[str, Model]:
        return {"fm": FM(self.features, VectorSettings(self.settings.dim))} if self.pretrain else {}

    def start_from(self, stages: Mapping[str, Model]) -> None:
        if isinstance(fm := stages.get("fm"), FM):
            self.first_order.load_state_dict(fm.first_order.state_dict())
