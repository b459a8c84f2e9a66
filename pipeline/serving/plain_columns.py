"""Encodes ids and numbers without Polars, whose fixed costs are most of a small request's time.

It takes only cells that have one obvious reading. What they mean is still the Encoder's to say, and
a property test holds the two together.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import chain, compress, repeat
from operator import iadd, itemgetter
from typing import Any

import numpy as np
import polars as pl

from crossfield.pipeline.config.schema import Column
from crossfield.pipeline.data.encoder import Encoder
from crossfield.pipeline.data.manifest import MISSING_ID, UNSEEN_ID, Scaler
from crossfield.pipeline.data.numbers import bucket, bucket_names, scale
from crossfield.pipeline.data.raw.numbers import LARGEST
from crossfield.pipeline.data.raw.values import are_canonical, as_text
from crossfield.pipeline.serving.requests import Row

Cells = Sequence[Any]

VALUES_IN_DICTS = 300_000  # of about 130 bytes each. Larger vocabularies stay with the Encoder.
_MISSING: dict[str | None, int] = {None: MISSING_ID, "": MISSING_ID}
_NUMBERS = {int, float, bool, type(None)}


class Unusual(Exception):
    """Some cell needs the general path."""


def is_plain(column: Column) -> bool:
    roles = ("categorical", "user", "item", "dense")
    return column.role in roles and not column.source and not column.missing


class Lookups:
    """What a model's plain columns are looked up in."""

    def __init__(self, encoder: Encoder, names: set[str]) -> None:
        self.encoder = encoder
        self.buckets: dict[str, np.ndarray] = {}  # by field: the id of each bucket
        self.dicts: dict[str, dict[str | None, int]] = {}
        room, vocabularies = VALUES_IN_DICTS, encoder.encoding.vocabularies
        for field in sorted(encoder.encoding.fields, key=lambda field: field.size):
            if field.name not in names:
                continue
            if encoder.schema.columns[field.name].role == "dense":
                self.buckets[field.name] = encoder.ids(field.name, bucket_names())
            elif vocabularies[field.vocabulary].file and field.size <= room:
                room -= field.size
                texts = encoder.vocabulary(field.name)["value"].drop_nulls()
                ids = encoder.ids(field.name, as_text(texts))
                self.dicts[field.name] = dict(zip(texts, ids.tolist(), strict=True)) | _MISSING


class PlainColumns:
    """Some plain columns, of rows that have them under these keys."""

    def __init__(self, lookups: Lookups, keys: dict[str, str]) -> None:
        self._encoder = encoder = lookups.encoder
        numbers = [name for name in keys if encoder.schema.columns[name].role == "dense"]
        texts = [name for name in keys if name not in numbers]
        self._texts_of, self._numbers_of = (
            _getter([keys[name] for name in names]) for names in (texts, numbers)
        )
        self._dicts = [lookups.dicts.get(name, _MISSING) for name in texts]
        self._large = {i: name for i, name in enumerate(texts) if name not in lookups.dicts}
        self._digits = re.compile(r"[-0-9]*" if encoder.schema.decimal == "comma" else r"[-0-9.]*")

        bucketed = [name for name in numbers if name in lookups.buckets]
        self._bucketed = _places(numbers, bucketed)
        self._bucket_ids = np.array([lookups.buckets[name] for name in bucketed]).ravel()
        self._bucket_starts = len(bucket_names()) * np.arange(len(bucketed))[:, None]
        self.fields = (*texts, *bucketed)
        self._id_inputs = [f"ids/{name}" for name in self.fields]

        alike, scalers = defaultdict(list), encoder.encoding.scalers
        for name in (name for name in numbers if name in encoder.encoding.dense):
            alike[name if scalers[name].quantiles else scalers[name].log].append(name)
        self._scaled = [
            ([f"dense/{n}" for n in of], _places(numbers, of), _stacked([scalers[n] for n in of]))
            for of in alike.values()
        ]

    def encode(self, rows: list[Row]) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The model's inputs, and how many values of each of `fields` are unseen."""
        ids, texts = np.empty((len(self.fields), len(rows)), np.int64), len(self._dicts)
        inputs = dict(zip(self._id_inputs, ids, strict=False))
        try:
            if self._texts_of:
                ids[:texts] = self._ids(self._texts_of(rows))
            if self._numbers_of:
                numbers = self._numbers(self._numbers_of(rows)).reshape(-1, len(rows))
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise Unusual from error
        if texts < len(ids):
            places = bucket(numbers[self._bucketed]) + self._bucket_starts
            ids[texts:] = self._bucket_ids.take(places)
        for names, chosen, scaler in self._scaled:
            inputs.update(zip(names, scale(scaler, numbers[chosen]), strict=False))
        return inputs, (ids == UNSEEN_ID).sum(1)

    def _ids(self, cells: Cells) -> np.ndarray:
        try:
            ids = self._found(cells)
        except TypeError:
            cells = [str(cell) if type(cell) is int else cell for cell in cells]
            ids = self._found(cells)
        rows = ids.shape[1]
        for place, name in self._large.items():
            texts = [cell or None for cell in cells[place * rows : (place + 1) * rows]]
            ids[place] = self._encoder.ids(name, pl.Series(texts, dtype=pl.String))
        return ids

    def _found(self, cells: Cells) -> np.ndarray:
        """[columns, rows]. A cell that is not found must be canonical text, to be called unseen."""
        rows = len(cells) // len(self._dicts)
        each = chain.from_iterable(map(repeat, self._dicts, repeat(rows)))
        found = map(dict.get, each if rows > 1 else self._dicts, cells, repeat(UNSEEN_ID))
        ids = np.fromiter(found, np.int64, len(cells))
        if not are_canonical([*compress(cells, (ids == UNSEEN_ID).tobytes())]):
            raise Unusual
        return ids.reshape(-1, rows)

    def _numbers(self, cells: Cells) -> np.ndarray:
        if not _NUMBERS.issuperset(map(type, cells)):
            if not self._digits.fullmatch("".join([c for c in cells if type(c) not in _NUMBERS])):
                raise Unusual
            cells = [None if cell == "" else cell for cell in cells]
        numbers = np.fromiter(cells, np.float64, len(cells))
        if np.count_nonzero(np.abs(numbers) >= LARGEST):
            raise Unusual
        return numbers


def _getter(keys: list[str]) -> Callable[[list[Row]], Cells] | None:
    """Gives these keys' cells, column after column, which keeps one dict in the cache."""
    if not keys:
        return None
    get = itemgetter(*keys)
    if len(keys) == 1:
        return lambda rows: [*map(get, rows)]
    return lambda rows: (
        get(rows[0]) if len(rows) == 1 else reduce(iadd, zip(*map(get, rows), strict=True), [])
    )


def _places(names: list[str], chosen: list[str]) -> slice | list[int]:
    return slice(None) if chosen == names else [*map(names.index, chosen)]


def _stacked(scalers: Sequence[Scaler]) -> Scaler:
    """Scalers of one shape, as one for [columns, rows]."""
    numbers = [(s.mean, s.spread, np.inf if s.limit is None else s.limit) for s in scalers]
    columns = np.array(numbers).T[:, :, None]
    return scalers[0].model_copy(
        update=dict(zip(("mean", "spread", "limit"), columns, strict=True))
    )
