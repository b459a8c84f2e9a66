"""`model.attend`: any click model, reading each sequence by attention in place of its mean."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import torch
from torch import Tensor, nn

from crossfield.models.base import Inputs, Loss, Model, Outputs, Read
from crossfield.models.events import Events
from crossfield.models.features import Bag, Field
from crossfield.models.layers.attention import TargetAttention
from crossfield.models.sequence.base import NO_SEQUENCE

HIDDEN = (32,)


class Attending(Model):
    """DIN's weights with a softmax, from the widest table that has a sequence and its candidate."""

    def __init__(self, inner: Model) -> None:
        super().__init__(inner.features, inner.settings)
        sequences = inner.features.sequences
        if not sequences:
            raise ValueError(f"attend {NO_SEQUENCE}")
        self.inner, self.several_targets = inner, inner.several_targets  # type: ignore[misc]
        self.sources, self.attention = [], nn.ModuleList()
        for sequence in sequences:
            widths = {
                name: sum(map(table.width, sequence.of))
                for name, table in inner.tables.items()
                if {*sequence.means, *sequence.of} <= {*table.fields}
            }
            if inner.task != "click" or not widths:
                raise ValueError("attend is for click and multi-task models that read a mean.")
            self.sources.append(max(widths, key=widths.__getitem__))
            self.attention.append(TargetAttention(max(widths.values()), HIDDEN, softmax=True))
        self.unpooled = {m: f for s in sequences for m, f in zip(s.means, s.fields, strict=True)}
        self.tables = {
            name: replace(table, fields=tuple(self.unpooled.get(f, f) for f in table.fields))
            for name, table in inner.tables.items()
        }

    def forward(self, inputs: Inputs) -> Tensor | Outputs:
        weighed: dict[Field, tuple[Events, Tensor]] = {}
        for s, source, weigh in zip(
            self.features.sequences, self.sources, self.attention, strict=True
        ):
            events = inputs.events(source, s)
            weights = weigh(events, self.tables[source].pick(inputs[source], s.of))
            weighed |= dict.fromkeys(s.means, (events, weights))
        vectors: dict[Read, Tensor] = dict(inputs.vectors)
        for name, table in self.inner.tables.items():
            parts: dict[Field, Tensor] = {}
            if pooled := self.tables[name].pooled:
                split = inputs[name].flatten(1).split([table.width(field) for field in pooled], 1)
                parts.update(zip(pooled, split, strict=True))
            for field in (field for field in table.pooled if field in weighed):
                events, weights = weighed[field]
                parts[field] = events._replace(vectors=inputs[name, field.name]).sum(weights)
            join = torch.stack if table.widths is None else torch.cat
            vectors[name] = join([parts[field] for field in table.pooled], 1)
        return self.inner(replace(inputs, vectors=vectors))

    def example_losses(self, outputs: Outputs, loss: Loss) -> Tensor:
        return self.inner.example_losses(outputs, loss)

    def extra_ids(
        self, bags: Mapping[str, Bag], generator: torch.Generator | None
    ) -> dict[str, Bag]:
        return self.inner.extra_ids(bags, generator)

    def pretraining(self) -> dict[str, Model]:
        return self.inner.pretraining()

    def start_from(self, stages: Mapping[str, Model]) -> None:
        self.inner.start_from(stages)

    def regularised(self) -> Iterator[nn.Parameter]:
        return self.inner.regularised()
