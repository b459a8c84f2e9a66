"""From requests to a model's inputs, named as the ONNX graph's are. Imports no torch.

Columns that need each other, such as a key and what its side file gives, form a group. A group that
only `shared` gives is encoded once.
"""

import copy
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from crossfield.pipeline.config.schema import Schema
from crossfield.pipeline.data.arrays import to_numpy
from crossfield.pipeline.data.encoder import Encoder
from crossfield.pipeline.data.manifest import UNSEEN_ID, Encoding
from crossfield.pipeline.data.raw.layout import Wanted
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.serving.plain_columns import Lookups, PlainColumns, Unusual, is_plain
from crossfield.pipeline.serving.requests import Row, ToScore
from crossfield.pipeline.serving.tables import blank_row, find_keys, read_keyed
from crossfield.pipeline.serving.unseen import Counted

Inputs = dict[str, np.ndarray]

BATCH_ROWS = 2048  # that a model is given at a time
PLANS_KEPT = 64
MOST_REPEATED = 10_000_000  # characters of `shared`, times the rows that they are copied into


class Encoded(NamedTuple):
    rows: int
    own: Inputs
    shared: Inputs  # of one row
    counts: list[Counted]


class RequestEncoder:
    """Loads every vocabulary and history at once. Safe to share between threads."""

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        encoder.encode(blank_row(encoder.schema))
        self._groups = _groups(encoder.schema)
        self._lengths = _lengths_of(encoder.encoding)
        alone = (name for name, *others in self._groups if not others)
        self._plain = {name for name in alone if is_plain(encoder.schema.columns[name])}
        self._lookups = Lookups(encoder, self._plain)
        self._plans: dict[object, Plan] = {}

    def plan(self, request: ToScore) -> Plan:
        """Requests with the same keys have the same one."""
        rows, shared = request
        own = tuple(rows[0]) if len(rows) == 1 else frozenset().union(*rows)
        if (plan := self._plans.get(layout := (own, tuple(shared)))) is None:
            if len(self._plans) >= PLANS_KEPT:
                self._plans.clear()
            plan = self._plans[layout] = self._plan({*own}, {*shared})
        return plan

    def batches(self, encoded: Encoded) -> Iterator[Inputs]:
        rows, own, shared, _ = encoded
        for start in range(0, rows, BATCH_ROWS):
            stop = min(start + BATCH_ROWS, rows)
            inputs = own if rows <= BATCH_ROWS else self._slice(own, start, stop)
            repeated = {
                name: one[None].repeat(stop - start, 0).reshape(-1, *one.shape[1:])
                for name, one in shared.items()
            }
            yield inputs | repeated if repeated else inputs

    def _slice(self, inputs: Inputs, start: int, stop: int) -> Inputs:
        def place(name: str, row: int) -> int:
            return int(inputs[self._lengths[name]][:row].sum()) if name in self._lengths else row

        return {name: of[place(name, start) : place(name, stop)] for name, of in inputs.items()}

    def _plan(self, own: set[str], shared: set[str]) -> Plan:
        keys = find_keys(own | shared, self.encoder.schema)
        each: set[str] = set()
        once: set[str] = set()
        for group in self._groups:
            is_own = not shared or any(keys.get(name) in own for name in group)
            (each if is_own else once).update(group)
        copied = [key for name, key in keys.items() if name in each and key in shared]
        return Plan(self._parts(each, keys), self._parts(once, keys), copied)

    def _parts(self, names: set[str], keys: dict[str, str]) -> list[_Part]:
        plain = names & self._plain & keys.keys()
        return [
            _Part(self.encoder, chosen, keys, self._lookups if chosen is plain else None)
            for chosen in (plain, names - plain)
            if chosen
        ]


class Plan:
    def __init__(self, each: list[_Part], once: list[_Part], copied: list[str]) -> None:
        self._each, self._once = each, once
        self._copied = copied  # shared keys, whose groups differ from row to row

    def encode(self, requests: Sequence[ToScore]) -> Encoded:
        """Their rows, end to end. A request with shared fields comes alone."""
        shared, lists = requests[0].shared, [request.rows for request in requests]
        encoded = Encoded(rows := sum(map(len, lists)), {}, {}, [])
        if copied := {key: shared[key] for key in self._copied}:
            if rows * len(str(copied)) > MOST_REPEATED:
                raise UserError(f"{', '.join(copied)} would be copied too often. Send fewer rows.")
            lists = [[copied | row for row in lists[0]]]
        for part in self._each:
            inputs, counted = part.encode(lists)
            encoded.own.update(inputs)
            encoded.counts.append(counted)
        for part in self._once:
            try:
                inputs, (fields, values, unseen) = part.encode([[shared]])
            except UserError as error:
                raise UserError(f"shared: {str(error).removeprefix('Row 1: ')}") from error
            encoded.shared.update(inputs)
            encoded.counts.append((fields, values * rows, unseen * rows))
        return encoded


class _Part:
    """Some groups of columns. Given lookups, they are plain."""

    def __init__(
        self, encoder: Encoder, names: set[str], keys: dict[str, str], lookups: Lookups | None
    ) -> None:
        self._encoder = narrowed(encoder, names)
        self._counted = self._encoder.encoding.id_columns
        self._keys = {name: key for name, key in keys.items() if name in names}
        self._quick = PlainColumns(lookups, self._keys) if lookups else None

    def encode(self, lists: list[list[Row]]) -> tuple[Inputs, Counted]:
        if self._quick:
            rows = lists[0] if len(lists) == 1 else [row for rows in lists for row in rows]
            try:
                inputs, unseen = self._quick.encode(rows)
                return inputs, (self._quick.fields, len(rows), unseen)
            except Unusual:
                pass
        # Read apart, since how a cell is read may depend on the rest of its column.
        frames = [read_keyed(rows, self._keys, self._encoder.schema) for rows in lists]
        inputs = inputs_of(self._encoder.encode(pl.concat(frames)), self._encoder.encoding)
        ids = [inputs[column] for column in self._counted.values()]
        unseen = np.array([np.count_nonzero(of == UNSEEN_ID) for of in ids], int)
        return inputs, (tuple(self._counted), np.array([*map(len, ids)], int), unseen)


def narrowed(encoder: Encoder, names: set[str]) -> Encoder:
    """One that knows only these columns, and shares what the other has loaded."""
    schema, encoding, twin = encoder.schema, encoder.encoding, copy.copy(encoder)
    columns = {name: column for name, column in schema.columns.items() if name in names}
    sides = {name: side for name, side in schema.side_files.items() if side.key in names}
    twin.schema = schema.model_copy(update={"columns": columns, "side_files": sides})
    twin.encoding = encoding.model_copy(
        update={
            "fields": [field for field in encoding.fields if field.name in names],
            "dense": [name for name in encoding.dense if name in names],
            "vectors": {name: size for name, size in encoding.vectors.items() if name in names},
            "sequences": [each for each in encoding.sequences if each.name in names],
        }
    )
    return twin


def inputs_of(encoded: pa.Table, encoding: Encoding) -> Inputs:
    """From shard columns."""
    inputs, lengths = {}, _lengths_of(encoding)
    for name, chunks in zip(encoded.column_names, encoded.columns, strict=True):
        kind, column = name.partition("/")[0], chunks.combine_chunks()
        if name in lengths:
            inputs[lengths[name]] = np.diff(to_numpy(column.offsets)).astype(np.int64)
            column = column.flatten()
        if kind == "vectors":
            inputs[name] = to_numpy(column.flatten()).reshape(len(column), -1).astype(np.float32)
        elif kind in ("ids", "weights", "dense", "gaps"):
            inputs[name] = to_numpy(column).astype(np.int64 if kind == "ids" else np.float32)
    return inputs


def _lengths_of(encoding: Encoding) -> dict[str, str]:
    """For each input that holds its rows' lists end to end, the input with their lengths."""
    bags = (field.name for field in encoding.fields if field.pooling != "one")
    lengths = {f"{kind}/{name}": f"lengths/{name}" for name in bags for kind in ("ids", "weights")}
    return lengths | {name: f"lengths/{s.name}" for s in encoding.sequences for name in s.columns}


def _groups(schema: Schema) -> list[list[str]]:
    wanted = Wanted(schema, need_label=False)
    group_of = {name: [name] for name in (*wanted.inputs, *wanted.outputs)}
    sources = {name: schema.columns[name].source or name for name in group_of}
    links = [*sources.items()]
    for side in schema.side_files.values():
        links += [(side.key, name) for name in group_of if sources[name] in side.gives]
    for name, lists in schema.sequences.items():
        links += [(name, other) for other in lists.values()]
        if by := schema.columns[name].by:
            links += [(name, other) for other in (by, *schema.named("time"))]
    for first, second in links:
        if group_of[first] is not group_of[second]:
            group_of |= dict.fromkeys(both := group_of[first] + group_of[second], both)
    return list({group[0]: group for group in group_of.values()}.values())
