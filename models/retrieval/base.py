"""What the retrieval models have in common."""

from collections.abc import Callable

from torch import Tensor
from torch.nn import functional

from crossfield.models.base import Inputs, Outputs
from crossfield.models.collaborative.user_item import DotProductModel
from crossfield.models.features import Field

QUERIES, ITEMS = "queries", "items"  # the outputs, each [count, width]


class Retriever(DotProductModel):
    """s = <query, item>. With a `temperature` τ both are of unit length, and s/τ is the logit."""

    def forward(self, inputs: Inputs) -> Outputs:
        return {QUERIES: self.queries(inputs), ITEMS: self.items(inputs)}

    def computed(self, field: Field) -> Callable[[Inputs], Tensor]:
        return self.queries if field == self.user else self.items

    @property
    def temperature(self) -> float:
        return self.settings.temperature or 1.0

    def finished(self, vectors: Tensor) -> Tensor:
        vectors = vectors.to(next(self.parameters()).dtype)
        return functional.normalize(vectors, dim=1) if self.settings.temperature else vectors


def check_temperature(temperature: float | None) -> None:
    if temperature is not None and not temperature > 0:
        raise ValueError(f"temperature must be above 0, not {temperature}.")
