"""Wide & Deep: a sparse linear model on crossed features, trained jointly with an MLP."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from crossfield.models.base import Inputs, Model
from crossfield.models.features import Bag, Features
from crossfield.models.layers import MLP, FirstOrder, Score, first_order_table
from crossfield.models.layers.crosses import Cross
from crossfield.models.settings import StackedSettings, field_named, stacked_width


@dataclass(frozen=True)
class WideDeepSettings(StackedSettings):
    crosses: tuple[tuple[str, ...], ...] = ()
    """The features to cross, as in `[[user,item],[city,weekday]]`."""
    cross_size: int | None = None
    """Most ids of one cross; more combinations are hashed. Unset: 1,000,000."""


class WideDeep(Model):
    """s = w·[x; φ(x)] + MLP([e; dense]) + b"""

    paper = "Cheng et al., DLRS 2016"
    Settings = WideDeepSettings

    def __init__(self, features: Features, settings: WideDeepSettings) -> None:
        super().__init__(features, settings)
        if settings.cross_size and not settings.crosses:
            raise ValueError("cross_size has no effect without model.crosses.")
        self.crosses = [
            Cross(
                [field_named(name, features.fields, "crosses") for name in names],
                settings.cross_size or 1_000_000,
            )
            for names in dict.fromkeys(settings.crosses)
        ]
        wide = (*features.as_fields, *(cross.field for cross in self.crosses))
        self.tables = {
            "vectors": settings.table(features.fields),
            "wide": first_order_table(wide, group="wide"),
        }
        width = stacked_width(self.tables["vectors"]) + len(features.dense)
        self.wide = FirstOrder()
        self.deep = MLP(width, settings.hidden, settings.dropout, settings.batch_norm)
        self.score = Score(self.deep.out, bias=False)

    def extra_ids(
        self, bags: Mapping[str, Bag], generator: torch.Generator | None
    ) -> dict[str, Bag]:
        return {cross.field.name: cross(bags) for cross in self.crosses}

    def extra_new_ids(self, new_ids: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {cross.field.name: cross.new_ids(new_ids) for cross in self.crosses}

    def forward(self, inputs: Inputs) -> Tensor:
        x = torch.cat([inputs["vectors"], inputs.dense], 1)
        return self.wide(inputs["wide"]) + self.score(self.deep(x))
