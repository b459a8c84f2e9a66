"""The contract between a model and the pipeline: declare tables, receive vectors, return logits."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Protocol

import torch
from torch import Tensor, nn

from crossfield.models.events import Events
from crossfield.models.features import Bag, Features, Field, SequenceField

Task = Literal[
    "click", "rating", "reconstruction", "ranking", "sequential", "retrieval", "surrogate"
]
Read = str | tuple[str, str]  # a table's pooled fields, or a table and one unpooled field
Outputs = dict[str, Tensor]  # [B] by target, and whatever else the model's own loss needs


@dataclass(frozen=True)
class Table:
    """A vector of width `dim` for every id of every field.

    The model receives [B, F, dim], fields in the declared order. With `widths` (even empty) it
    receives the vectors side by side, [B, sum of widths]. Fields with pooling "none" are
    left out of that: each gives [N, width] of its own. However many fields read a row, and in
    whatever way, it is updated once in a step.
    """

    fields: tuple[Field, ...]
    dim: int
    init_std: float = 0.01  # of a normal distribution about zero
    group: str = "embedding"  # names the optimizer: the setting train.tables.<group>
    pack: bool = True  # may share one stored row with other tables of the same fields and group
    widths: Mapping[str, int] | None = None  # by vocabulary, where it is not `dim`

    def width(self, field: Field) -> int:
        return (self.widths or {}).get(field.vocabulary, self.dim)

    @property
    def pooled(self) -> tuple[Field, ...]:
        return tuple(field for field in self.fields if field.pooling != "none")

    @property
    def unpooled(self) -> tuple[Field, ...]:
        return tuple(field for field in self.fields if field.pooling == "none")

    def pick(self, vectors: Tensor, fields: Iterable[Field]) -> Tensor:
        """From this table's lookup, the vectors of some pooled fields side by side."""
        parts = vectors.flatten(1).split([self.width(field) for field in self.pooled], dim=1)
        return torch.cat([parts[self.pooled.index(field)] for field in fields], dim=1)


@dataclass(frozen=True)
class Inputs:
    """A batch as a model sees it.

    `inputs[table]` is the lookup of that table's pooled fields, and `inputs[table, field]` that of
    an unpooled one.
    """

    vectors: Mapping[Read, Tensor]
    dense: Tensor  # [B, len(features.dense)], scaled
    examples: Mapping[str, Tensor]  # by unpooled field: [N], the example that each id belongs to
    lengths: Mapping[str, Tensor] = field(default_factory=dict)  # likewise: [B], how many each has
    gaps: Mapping[str, Tensor] = field(default_factory=dict)  # by sequence: [N]

    def __getitem__(self, read: Read) -> Tensor:
        return self.vectors[read]

    def events(self, table: str, sequence: SequenceField) -> Events:
        """From a table that has the sequence's `fields`, whose vectors are put side by side."""
        first, *others = names = [field.name for field in sequence.fields]
        vectors = torch.cat([self[table, n] for n in names], 1) if others else self[table, first]
        return Events(vectors, self.lengths[first], self.examples[first], self.gaps[sequence.name])


class Loss(Protocol):
    """A training step's labels, and the loss that the task puts on each target."""

    @property
    def labels(self) -> Mapping[str, Tensor]:
        """[B] by target, and NaN where a row leaves the target out."""

    def weight(self, target: str) -> float: ...

    def of(self, target: str, outputs: Tensor) -> Tensor:
        """[B]: each example's weighted loss for these outputs, or 0 if it has no such label."""

    def batch_mean(self, losses: Tensor) -> Tensor:
        """[B, K] → [K]: over the whole batch, however it is shared out. It has no gradient."""


class Model(nn.Module):
    """Built as `Model(features, settings)`; raises ValueError for data or settings it can't use."""

    paper: ClassVar[str] = ""
    Settings: ClassVar[Any]  # a frozen dataclass with defaults: the keys under `model.`
    task: ClassVar[Task] = "click"
    several_targets: ClassVar[bool] = False  # whether it gives an output for each of them
    tables: dict[str, Table]

    def __init__(self, features: Features, settings: Any) -> None:
        super().__init__()
        self.features = features
        self.settings = settings
        if amounts := features.amounts:  # fitted apart from the loss, as a batch norm's mean is
            self.register_buffer("amount_shifts", torch.zeros(len(amounts)))

    def forward(self, inputs: Inputs) -> Tensor | Outputs:
        """One output for each example, [B], or such outputs by name.

        A "surrogate" stage returns each example's loss.
        """
        raise NotImplementedError

    def example_losses(self, outputs: Outputs, loss: Loss) -> Tensor:
        """[B]. A model extends this to add a term of its own."""
        first, *others = (loss.of(t.name, outputs[t.name]) for t in self.features.targets)
        return sum(others, first)

    def extra_ids(
        self, bags: Mapping[str, Bag], generator: torch.Generator | None
    ) -> dict[str, Bag]:
        """Ids of the fields that this model adds to the data's, such as crosses or samples."""
        return {}

    def extra_new_ids(self, new_ids: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Masks, by vocabulary, of its own ids that start fresh when these of the data's do."""
        return {}

    def pretraining(self) -> dict[str, Model]:
        """New models to train first, in order, by stage name. Tables carry over by name."""
        return {}

    def start_from(self, stages: Mapping[str, Model]) -> None:
        """Take dense weights from the trained stages."""

    def regularised(self) -> Iterator[nn.Parameter]:
        """The dense weights that L2 applies to."""
        return (parameter for parameter in self.parameters() if parameter.dim() > 1)


def named_outputs(model: Model, inputs: Inputs) -> Outputs:
    outputs = model(inputs)
    named = {model.features.target.name: outputs} if isinstance(outputs, Tensor) else outputs
    for place, name in enumerate(() if model.training else model.features.amounts):
        if name in named:  # a retriever gives vectors, whatever the label
            named[name] = named[name] + model.get_buffer("amount_shifts")[place]
    return named
