"""Encoded rows as tensors, for training and for scoring."""

import dataclasses
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import torch
from torch import Tensor

from crossfield.models.base import Inputs, Model
from crossfield.models.features import Bag, Features, Field
from crossfield.pipeline.data.arrays import to_numpy

# Batches view Arrow's read-only memory, and nothing writes to them.
warnings.filterwarnings("ignore", "The given NumPy array is not writable")


@dataclass(frozen=True)
class Batch:
    """One worker's rows of a step. It may have none."""

    bags: dict[str, Bag]
    dense: Tensor  # [B, len(features.dense)]
    labels: dict[str, Tensor] = dataclasses.field(default_factory=dict)  # by target
    weights: Tensor | None = None  # one for each label
    groups: Tensor | None = None
    global_rows: int = 0  # of a training step, over all workers
    gaps: dict[str, Tensor] = dataclasses.field(default_factory=dict)  # by sequence, for each event

    def __len__(self) -> int:
        return self.dense.shape[0]

    @classmethod
    def from_arrow(
        cls, rows: pa.Table | pa.RecordBatch, features: Features, global_rows: int = 0
    ) -> Batch:
        """From the columns of a prepared shard, as `manifest.py` lists them."""
        columns = dict(zip(rows.schema.names, map(_contiguous, rows.columns), strict=True))
        bags = {field.name: _bag(field, columns) for field in features.fields}
        numbers = [_tensor(columns[f"dense/{name}"]) for name in features.dense]
        dense = torch.stack(numbers).T if numbers else torch.empty(rows.num_rows, 0)
        found = {
            t.name: columns.get(f"label/{t.name}", columns.get("label")) for t in features.targets
        }
        labels = {name: _tensor(column) for name, column in found.items() if column is not None}
        weights, groups = (
            _tensor(columns[name]) if name in columns else None for name in ("weight", "group")
        )
        gaps = {s.name: _tensor(columns[f"gaps/{s.name}"].flatten()) for s in features.sequences}
        return cls(bags, dense, labels, weights, groups, global_rows, gaps)

    def part(self, start: int, stop: int, global_rows: int) -> Batch:
        """A run of its rows, as views."""
        rows = slice(start, stop)
        places = {name: slice(*at[[start, stop]].tolist()) for name, at in self._bounds.items()}
        bags, gaps = self._picked(rows, places)
        dense = self.dense.T[:, rows].contiguous().T  # laid out as in any other batch
        labels = {name: own[rows] for name, own in self.labels.items()}
        weights, groups = (x if x is None else x[rows] for x in (self.weights, self.groups))
        return Batch(bags, dense, labels, weights, groups, global_rows, gaps)

    def take(self, rows: Tensor) -> Batch:
        """The features of these rows, which may repeat."""
        places = {
            name: spans(at[rows], at[rows + 1] - at[rows]) for name, at in self._bounds.items()
        }
        bags, gaps = self._picked(rows, places)
        return Batch(bags, self.dense[rows], gaps=gaps)

    def _picked(
        self, rows: Tensor | slice, places: Mapping[str, Tensor | slice]
    ) -> tuple[dict[str, Bag], dict[str, Tensor]]:
        """The bags and gaps of these rows. `places` are their ids' in each bag that has lengths."""
        bags, gaps = {}, {}
        for name, (ids, lengths, weights) in self.bags.items():
            own = places.get(name, rows)
            bags[name] = Bag(
                ids[own],
                None if lengths is None else lengths[rows],
                None if weights is None else weights[own],
            )
            if (sequence := name.rpartition("/")[0]) in self.gaps:
                gaps[sequence] = self.gaps[sequence][own]
        return bags, gaps

    @cached_property
    def _bounds(self) -> dict[str, Tensor]:
        """Where each row's bag starts, and the last one ends."""
        lengths = {name: n for name, (_, n, _) in self.bags.items() if n is not None}
        return {name: torch.cat([n.new_zeros(1), n]).cumsum(0) for name, n in lengths.items()}


def spans(starts: Tensor, lengths: Tensor) -> Tensor:
    """The places from each start on, for its length, one run after the other."""
    shifts = (starts - (lengths.cumsum(0) - lengths)).repeat_interleave(lengths)
    return shifts + torch.arange(shifts.shape[0])


def vector_bag(vectors: Tensor) -> Bag:
    """[B, L] as the weights of the ids 0 to L − 1."""
    rows, length = vectors.shape
    ids = torch.arange(length, dtype=torch.int32).repeat(rows)
    return Bag(ids, torch.full((rows,), length, dtype=torch.int32), vectors.flatten())


def model_bags(
    model: Model, batch: Batch, generator: torch.Generator | None = None
) -> dict[str, Bag]:
    """The ids of every field in the model's tables, weighted so that any pooling is a sum."""
    bags = batch.bags | model.extra_ids(batch.bags, generator)
    # A name that is read both ways gets the pooled field's weights, which the other ignores.
    tables = model.tables.values()
    fields = {field.name: field for table in tables for field in table.unpooled}
    fields |= {field.name: field for table in tables for field in table.pooled}
    summed = {}
    for name, field in fields.items():
        if field.pooling == "number":
            values = batch.dense[:, model.features.dense.index(name)]
            summed[name] = Bag(torch.zeros_like(values, dtype=torch.int32), None, values)
        elif field.pooling == "mean" and (lengths := bags[name].lengths) is not None:
            shares = (1 / lengths.clamp(min=1)).repeat_interleave(lengths)
            summed[name] = Bag(bags[name].ids, lengths, shares)
        else:
            summed[name] = bags[name]
    return summed


def bare_inputs(model: Model, batch: Batch, bags: Mapping[str, Bag]) -> Inputs:
    """All of a model's inputs but the vectors."""
    own = {f.name: bags[f.name] for table in model.tables.values() for f in table.unpooled}
    examples = {name: example_of_each_id(bag) for name, bag in own.items()}
    lengths = {name: bag.lengths.long() for name, bag in own.items() if bag.lengths is not None}
    return Inputs({}, batch.dense, examples, lengths, batch.gaps)


def example_of_each_id(bag: Bag) -> Tensor:
    """[N]: for `Inputs.examples`."""
    if bag.lengths is None:
        return torch.arange(bag.ids.shape[0])
    return torch.repeat_interleave(bag.lengths.long(), output_size=bag.ids.shape[0])


def _bag(field: Field, columns: dict[str, pa.Array]) -> Bag:
    if (vectors := columns.get(f"vectors/{field.name}")) is not None:
        return vector_bag(_tensor(vectors.flatten()).view(-1, field.size))
    ids = columns[f"ids/{field.name}"]
    if field.pooling == "one":
        return Bag(_tensor(ids))
    weights = columns.get(f"weights/{field.name}")
    return Bag(
        _tensor(ids.flatten()),
        _tensor(ids.offsets).diff().int(),
        None if weights is None else _tensor(weights.flatten()),
    )


def _contiguous(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _tensor(array: pa.Array) -> Tensor:
    return torch.from_numpy(to_numpy(array))
