"""What a model is told about the data, and the ids that it can ask to have looked up."""

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from torch import Tensor

Pooling = Literal["one", "sum", "mean", "weighted", "number", "none"]


@dataclass(frozen=True)
class Field:
    """A source of ids in [0, size). Fields that name one vocabulary share their table rows.

    Pooling turns an example's ids into one vector:
      one       exactly one id
      sum, mean any number of ids; none gives zeros
      weighted  a sum with a weight for each id
      number    the dense input of this name times one learned vector
      none      no pooling: a vector for each id
    """

    name: str
    size: int
    vocabulary: str
    pooling: Pooling = "one"


class RatingScale(NamedTuple):
    """Of a user-item log's training ratings."""

    mean: float = 0.0
    spread: float = 1.0
    lowest: float = -math.inf
    highest: float = math.inf


@dataclass(frozen=True)
class Target:
    """What is predicted. A model gives one plain output for it, whatever its kind."""

    name: str = "label"
    kind: Literal["click", "amount", "rating"] = "click"
    given: str | None = None  # it is defined only where this target is positive


@dataclass(frozen=True)
class Features:
    """The inputs of a data set. A bucketed number is both a field and a dense input."""

    fields: tuple[Field, ...]
    dense: tuple[str, ...] = ()
    user: Field | None = None
    item: Field | None = None
    ratings: RatingScale = field(default_factory=RatingScale)
    targets: tuple[Target, ...] = (Target(),)

    @property
    def target(self) -> Target:
        """The first, which for most models is the only one."""
        return self.targets[0]

    @property
    def as_fields(self) -> tuple[Field, ...]:
        """Every input as a field, for models that have no dense side."""
        bucketed = {field.name for field in self.fields}
        numbers = (Field(name, 1, name, "number") for name in self.dense if name not in bucketed)
        return (*self.fields, *numbers)


class Bag(NamedTuple):
    """One field's ids for B examples."""

    ids: Tensor  # [N] integers, example after example
    lengths: Tensor | None = None  # [B]; None when every example has one id
    weights: Tensor | None = None  # [N]
