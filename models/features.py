"""What a model is told about the data, and the ids that it can ask to have looked up."""

import math
from dataclasses import dataclass, field, replace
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
    first_size: int | None = None  # if warm starts have added ids: the size before they did


@dataclass(frozen=True)
class SequenceField:
    """An example's earlier events, oldest first. An event has an id for each field in `of`."""

    name: str
    of: tuple[Field, ...]  # the candidate's fields, whose table rows the events share
    max_length: int

    @property
    def fields(self) -> tuple[Field, ...]:
        """For a table that gives a vector for each event."""
        return tuple(replace(f, name=f"{self.name}/{f.name}", pooling="none") for f in self.of)

    @property
    def means(self) -> tuple[Field, ...]:
        """For a table that gives the mean of an example's events."""
        return tuple(replace(field, pooling="mean") for field in self.fields)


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
    """The inputs of a data set. A bucketed number is both a field and a dense input.

    `fields` holds each sequence's `means`, so a model that knows no sequences reads those.
    """

    fields: tuple[Field, ...]
    dense: tuple[str, ...] = ()
    user: Field | None = None
    item: Field | None = None
    ratings: RatingScale = field(default_factory=RatingScale)
    targets: tuple[Target, ...] = (Target(),)
    sequences: tuple[SequenceField, ...] = ()
    vectors: tuple[str, ...] = ()  # fields whose weights are a vector: their lookup projects it
    of_item: tuple[str, ...] = ()  # the fields, sequences and dense inputs that describe the item
    unplaced: tuple[str, ...] = ()  # those not known to describe either the item or the user

    def require_towers(self) -> None:
        """For whatever pairs one row's user with another's item."""
        for name in self.unplaced[:1]:
            raise ValueError(
                f"it must know whether {name} describes the user or the item. "
                f"Set data.columns.{name}.tower to user or item."
            )

    @property
    def target(self) -> Target:
        """The first, which for most models is the only one."""
        return self.targets[0]

    @property
    def amounts(self) -> tuple[str, ...]:
        return tuple(target.name for target in self.targets if target.kind == "amount")

    @property
    def plain_fields(self) -> tuple[Field, ...]:
        """Without the sequences' means."""
        means = {field for sequence in self.sequences for field in sequence.means}
        return tuple(field for field in self.fields if field not in means)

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
