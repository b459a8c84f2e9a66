"""From canonical rows to a model's inputs: the one encoder of training and of scoring."""

import copy
import threading
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from crossfield.pipeline.data.arrays import from_numpy
from crossfield.pipeline.data.checked import read_table
from crossfield.pipeline.data.manifest import (
    FIRST_ID,
    MISSING_ID,
    UNSEEN_ID,
    EncodedSequence,
    Encoding,
)
from crossfield.pipeline.data.numbers import bucket, bucket_names, scale
from crossfield.pipeline.data.raw.side import with_stored_side_files
from crossfield.pipeline.data.sequences import History, merged, positions, stored_events
from crossfield.pipeline.data.values import (
    ValueTable,
    coded,
    decoded,
    offsets_of,
    stable_hash,
    to_arrow,
)
from crossfield.pipeline.storage import Location

_MANY_ROWS = 4096  # from here on, it pays to bucket and scale each distinct number only once
_LOADING = threading.RLock()


class Encoder:
    """Loads each vocabulary and history when it is first needed, and keeps it."""

    def __init__(self, folder: Location, encoding: Encoding) -> None:
        self.folder = folder
        self.encoding = encoding
        self.schema = with_stored_side_files(encoding.raw, folder)
        self._vocabulary_of = {field.name: field.vocabulary for field in encoding.fields}
        self._tables: dict[str, ValueTable] = {}
        self._bucket_ids: dict[str, np.ndarray] = {}
        self._histories: dict[str, History] = {}
        self._added: dict[str, list[pl.DataFrame]] = {}  # events beyond the stored ones

    @classmethod
    def open(cls, folder: Location) -> Encoder:
        return cls(folder, Encoding.read(folder))

    def encode(self, frame: pl.DataFrame) -> pa.Table:
        """The columns of a shard. Label, weight and group are there if the frame has them."""
        numbers = self.encoding.dense if len(frame) >= _MANY_ROWS else []
        columns = {c.name: coded(c) if c.name in numbers else to_arrow(c) for c in frame}
        built = (self._recalled(s, frame, columns) for s in self.encoding.sequences if s.by)
        return self.encode_columns(
            columns, {name: of for lists in built for name, of in lists.items()}
        )

    def encode_columns(self, columns: dict[str, pa.Array], built: dict[str, pa.Array]) -> pa.Table:
        """Likewise from Arrow, given the shard columns of the sequences that are built.

        Of a dictionary array, only the distinct values are encoded.
        """
        labels, encoded = self.schema.named("label"), {}
        labelled = columns.keys() >= {*labels}
        for target in self.encoding.targets if labelled and labels else ():
            encoded[target.column] = from_numpy(self._label(target.name, columns))
        for name in columns.keys() & self.schema.named("weight"):
            encoded["weight"] = columns[name]
        for field in self.encoding.fields:
            encoded[f"ids/{field.name}"] = self.column_ids(field.name, columns[field.name])
            if field.pooling == "weighted":
                weights = columns[f"{field.name}/weights"]
                encoded[f"weights/{field.name}"] = _map_values(pl.Series.to_numpy, weights)
        for name in self.encoding.dense:
            encoded[f"dense/{name}"] = _map_values(partial(self._scale, name), columns[name])
        for name in self.encoding.vectors:
            encoded[f"vectors/{name}"] = self._vectors(name, columns[name])
        for sequence in self.encoding.sequences:
            lists = built if sequence.by else self._listed(sequence, columns)
            encoded |= {name: lists[name] for name in sequence.columns}
        for name in columns.keys() & (self.schema.groups if labelled else ()):
            encoded["group"] = _map_values(lambda s: stable_hash(s).view(np.int64), columns[name])
        return pa.Table.from_arrays(list(encoded.values()), list(encoded))

    def column_ids(self, field: str, column: pa.Array) -> pa.Array:
        return _map_values(partial(self.ids, field), column)

    def ids(self, field: str, values: pl.Series) -> np.ndarray:
        """The id of each canonical text, or of each number's bucket."""
        if values.dtype.is_float():
            if field not in self._bucket_ids:
                self._bucket_ids[field] = self.ids(field, bucket_names())
            return self._bucket_ids[field].take(bucket(as_floats(values)))
        name = self._vocabulary_of[field]
        vocabulary = self.encoding.vocabularies[name]
        if vocabulary.file is None:
            ids = (FIRST_ID + stable_hash(values) % (vocabulary.size - FIRST_ID)).astype(np.int32)
            ids[values.is_null().to_numpy()] = MISSING_ID
            return ids
        with _LOADING:
            if name not in self._tables:
                self._tables[name] = ValueTable(self.vocabulary(field)["value"])
        return self._tables[name].find(values)

    def values(self, field: str) -> pa.Array:
        """The text of each id. It is null for the missing and unseen ids, and for hashed ones."""
        return self.vocabulary(field)["value"].to_arrow()

    def name_slices(self, field: str, reports: list[dict[str, Any]]) -> None:
        """Give each report the `value` that its `id` stands for."""
        values, reserved = self.values(field), {MISSING_ID: "(missing)", UNSEEN_ID: "(unseen)"}
        for report in reports:
            id_ = report["id"]
            report["value"] = values[id_].as_py() or reserved.get(id_, f"(hash {id_})")

    def vocabulary(self, field: str) -> pl.DataFrame:
        """The `value` of each id, and its `count` in training."""
        vocabulary = self.encoding.vocabularies[self._vocabulary_of[field]]
        if vocabulary.file is None:
            nothing = pl.DataFrame(schema={"value": pl.String, "count": pl.Int64})
            return nothing.clear(vocabulary.size)
        return pl.DataFrame(read_table(self.folder / vocabulary.file)).rechunk()

    def adding(self, frames: Iterable[pl.DataFrame]) -> Encoder:
        """An encoder whose histories also hold these labelled rows, read only if it has any."""
        events: dict[str, list[pl.DataFrame]] = {
            s.name: [] for s in self.encoding.sequences if s.by
        }
        for frame in frames if events else ():
            columns = {column.name: to_arrow(column) for column in frame}
            for sequence in (s for s in self.encoding.sequences if s.by):
                rows = self.as_events(sequence, columns).filter("counts").drop("counts")
                events[sequence.name].append(rows.drop_nulls("time"))
        twin = copy.copy(self)
        twin._added, twin._histories = events, {}
        return twin

    def as_events(self, sequence: EncodedSequence, columns: dict[str, pa.Array]) -> pl.DataFrame:
        """Labelled rows as `sequences.py` has events, and whether each `counts` as one."""
        assert sequence.by and self.schema.time
        named = {"key": sequence.by, "time": self.schema.time}
        named |= {f"value/{name}": name for name in sequence.of}
        rows = pl.DataFrame({key: decoded(columns[name]) for key, name in named.items()})
        chosen = pl.Series(self._label(sequence.where, columns) > 0) if sequence.where else True
        return rows.with_columns(counts=pl.col("key").is_not_null() & chosen)

    def _recalled(
        self, sequence: EncodedSequence, frame: pl.DataFrame, columns: dict[str, pa.Array]
    ) -> dict[str, pa.Array]:
        """A row's own lists, or else the events of its key before its time."""
        assert sequence.by and self.schema.time
        with _LOADING:
            if sequence.name not in self._histories:
                events = stored_events(sequence, (self.folder / name for name in sequence.files))
                if added := self._added.get(sequence.name):
                    events = merged(events, pl.concat(added, rechunk=True), self.schema.joined)
                self._histories[sequence.name] = History(sequence, events, self.ids)
        times = frame[self.schema.time].to_numpy()
        stored = self._histories[sequence.name].before(frame[sequence.by], times)
        if not (is_given := frame[sequence.name].is_not_null()).any():
            return stored
        given = self._listed(sequence, columns)
        return {name: pc.if_else(is_given.to_arrow(), given[name], stored[name]) for name in stored}

    def _listed(
        self, sequence: EncodedSequence, columns: dict[str, pa.Array]
    ) -> dict[str, pa.Array]:
        lists = self.schema.sequences[sequence.name]
        ids = [self.column_ids(name, columns[lists[name]]) for name in sequence.of]
        return dict(zip(sequence.columns, [*ids, positions(ids[0])], strict=True))

    def _label(self, name: str, columns: dict[str, pa.Array]) -> np.ndarray:
        """NaN where it is empty, or the one that it is `given` is not positive."""
        labels, given = pl.Series(columns[name]).to_numpy(), self.schema.columns[name].given
        return np.where(self._label(given, columns) > 0, labels, np.nan) if given else labels

    def _vectors(self, name: str, lists: pa.Array) -> pa.Array:
        vectors = np.zeros((len(lists), length := self.encoding.vectors[name]), np.float32)
        numbers = self._scale(name, pl.Series(lists.flatten()))
        vectors[pl.Series(lists.is_valid()).to_numpy()] = numbers.reshape(-1, length)
        return pa.FixedSizeListArray.from_arrays(from_numpy(vectors.ravel()), length)

    def _scale(self, name: str, numbers: pl.Series) -> np.ndarray:
        return scale(self.encoding.scalers[name], as_floats(numbers))


def as_floats(numbers: pl.Series) -> np.ndarray:
    return numbers.to_numpy().astype(np.float64, copy=False)


def _map_values(function: Callable[[pl.Series], np.ndarray], column: pa.Array) -> pa.Array:
    """Apply a function of single values. Lists keep their shape, and a null one becomes empty."""
    if pa.types.is_large_list(column.type):
        values = _map_values(function, column.flatten())
        return pa.ListArray.from_arrays(offsets_of(column).cast(pa.int32()), values)
    if pa.types.is_dictionary(column.type):
        return pc.take(_map_values(function, column.dictionary), column.indices, boundscheck=False)
    return from_numpy(function(pl.Series(column)))
