"""From canonical rows to a model's inputs: the one encoder of training and of scoring."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from crossfield.pipeline.data.arrays import from_numpy
from crossfield.pipeline.data.checked import read_table
from crossfield.pipeline.data.manifest import FIRST_ID, MISSING_ID, UNSEEN_ID, Encoding
from crossfield.pipeline.data.numbers import bucket, bucket_names, scale
from crossfield.pipeline.data.raw.side import with_stored_side_files
from crossfield.pipeline.data.values import (
    ValueTable,
    coded,
    offsets_of,
    stable_hash,
    to_arrow,
)
from crossfield.pipeline.storage import Location

_MANY_ROWS = 4096  # from here on, it pays to bucket and scale each distinct number only once
_LOADING = threading.Lock()


class Encoder:
    """Loads each vocabulary when it is first needed, and keeps it."""

    def __init__(self, folder: Location, encoding: Encoding) -> None:
        self.folder = folder
        self.encoding = encoding
        self.schema = with_stored_side_files(encoding.raw, folder)
        self._vocabulary_of = {field.name: field.vocabulary for field in encoding.fields}
        self._tables: dict[str, ValueTable] = {}
        self._bucket_ids: dict[str, np.ndarray] = {}

    @classmethod
    def open(cls, folder: Location) -> Encoder:
        return cls(folder, Encoding.read(folder))

    def encode(self, frame: pl.DataFrame) -> pa.Table:
        """The columns of a shard. Label, weight and group are there if the frame has them."""
        numbers = self.encoding.dense if len(frame) >= _MANY_ROWS else []
        columns = {c.name: coded(c) if c.name in numbers else to_arrow(c) for c in frame}
        return self.encode_columns(columns)

    def encode_columns(self, columns: dict[str, pa.Array]) -> pa.Table:
        """Likewise from Arrow. Of a dictionary array, only the distinct values are encoded."""
        labelled = columns.keys() >= {*self.schema.named("label")}
        encoded = self._labels(columns) if labelled else {}
        for name in columns.keys() & self.schema.named("weight"):
            encoded["weight"] = columns[name]
        for field in self.encoding.fields:
            to_ids = partial(self.ids, field.name)
            encoded[f"ids/{field.name}"] = _map_values(to_ids, columns[field.name])
            if field.pooling == "weighted":
                weights = columns[f"{field.name}/weights"]
                encoded[f"weights/{field.name}"] = _map_values(pl.Series.to_numpy, weights)
        for name in self.encoding.dense:
            encoded[f"dense/{name}"] = _map_values(partial(self._scale, name), columns[name])
        for name in columns.keys() & (self.schema.groups if labelled else ()):
            encoded["group"] = _map_values(lambda s: stable_hash(s).view(np.int64), columns[name])
        return pa.Table.from_arrays(list(encoded.values()), list(encoded))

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

    def _labels(self, columns: dict[str, pa.Array]) -> dict[str, pa.Array]:
        """NaN where a label is empty, or the one that it is `given` is not positive."""

        def defined(name: str) -> np.ndarray:
            labels, given = pl.Series(columns[name]).to_numpy(), self.schema.columns[name].given
            return np.where(defined(given) > 0, labels, np.nan) if given else labels

        named = (t for t in self.encoding.targets if t.name in self.schema.named("label"))
        return {target.column: from_numpy(defined(target.name)) for target in named}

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
