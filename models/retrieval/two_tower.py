"""Two towers: one network for a user's features and one for an item's, joined by a dot product."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from crossfield.models.base import Inputs
from crossfield.models.features import Features
from crossfield.models.layers import MLP, linear
from crossfield.models.retrieval.base import Retriever, check_temperature
from crossfield.models.settings import StackedSettings


@dataclass(frozen=True)
class TwoTowerSettings(StackedSettings):
    dim: int = 64
    """Width of each feature's vector."""
    hidden: tuple[int, ...] = (256,)
    """Widths of each tower's hidden layers. May be empty."""
    output_dim: int = 64
    """Width of the vectors that the towers give."""
    temperature: float | None = 0.1
    """Make the vectors of unit length, and divide their product by this in the loss."""
    user_id: bool | None = None
    """Whether the user's tower reads their id. Unset: only if it has no sequence to read."""
    id_dropout: float = 0.1
    """Share of each step's items that are shown by their other features alone, as new ones are."""
    log_q: bool = True
    """Correct each item's logit for its chance of being in a batch."""

    needs_hidden = False


class TwoTower(Retriever):
    """s = <u(user's features), v(item's features)>, with the batch's other items as negatives"""

    paper = "Yi et al., RecSys 2019"
    Settings = TwoTowerSettings
    task = "retrieval"

    def __init__(self, features: Features, settings: TwoTowerSettings) -> None:
        super().__init__(features, settings)
        check_temperature(settings.temperature)
        features.require_towers()
        has_history = any(s.name not in features.of_item for s in features.sequences)
        reads_id = not has_history if settings.user_id is None else settings.user_id
        fields = tuple(field for field in features.fields if reads_id or field != self.user)
        self.tables = {"vectors": settings.table(fields)}
        self.user_tower, self.item_tower = Tower(self, of_item=False), Tower(self, of_item=True)

    def queries(self, users: Inputs) -> Tensor:
        return self.finished(self.user_tower(users))

    def items(self, items: Inputs) -> Tensor:
        return self.finished(self.item_tower(items))


class Tower(nn.Module):
    def __init__(self, model: TwoTower, of_item: bool) -> None:
        super().__init__()
        features, settings, self.table = model.features, model.settings, model.tables["vectors"]
        self.fields = [f for f in self.table.fields if (f.name in features.of_item) == of_item]
        self.dense = [i for i, n in enumerate(features.dense) if (n in features.of_item) == of_item]
        width = sum(map(self.table.width, self.fields)) + len(self.dense)
        if not width:
            raise ValueError("user_id=false leaves the user's tower nothing to read.")
        deep = MLP(width, settings.hidden, settings.dropout, settings.batch_norm)
        self.layers = nn.Sequential(deep, linear(deep.out, settings.output_dim))

    def forward(self, inputs: Inputs) -> Tensor:
        numbers = [inputs.dense[:, self.dense]] if self.dense else []
        return self.layers(
            torch.cat([self.table.pick(inputs["vectors"], self.fields), *numbers], 1)
        )
