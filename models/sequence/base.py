"""What the sequence models have in common."""

from collections.abc import Iterator

import torch
from torch import Tensor

from crossfield.models.base import Inputs, Model
from crossfield.models.events import Events
from crossfield.models.features import Features
from crossfield.models.settings import StackedSettings, stacked_width

NO_SEQUENCE = (
    "needs a sequence among the columns, as in "
    "'data.columns.recent={role: sequence, of: ITEM, by: USER}'."
)


class SequenceModel(Model):
    """An event's vector e and the candidate's q come from the same table rows. x holds q."""

    def __init__(self, features: Features, settings: StackedSettings) -> None:
        super().__init__(features, settings)
        if not features.sequences:
            raise ValueError(NO_SEQUENCE)
        events = (field for sequence in features.sequences for field in sequence.fields)
        table = settings.table((*features.plain_fields, *events))
        self.tables = {"vectors": table}
        self.x_width = stacked_width(table) + len(features.dense)
        self.widths = [sum(map(table.width, sequence.of)) for sequence in features.sequences]

    def histories(self, inputs: Inputs) -> Iterator[tuple[Events, Tensor]]:
        """Each sequence's events, and q."""
        for sequence in self.features.sequences:
            q = self.tables["vectors"].pick(inputs["vectors"], sequence.of)
            yield inputs.events("vectors", sequence), q

    def beside_x(self, interests: list[Tensor], inputs: Inputs) -> Tensor:
        return torch.cat([*interests, inputs["vectors"], inputs.dense], 1)
