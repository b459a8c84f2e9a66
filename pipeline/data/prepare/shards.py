"""Step 5: encode each chunk, and write its rows of each split as a Parquet shard."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from crossfield.pipeline.data.arrays import from_numpy, to_numpy
from crossfield.pipeline.data.checked import write_table
from crossfield.pipeline.data.encoder import Encoder
from crossfield.pipeline.data.manifest import (
    FIRST_ID,
    MISSING_ID,
    ROW_GROUP_BYTES,
    ROW_GROUP_ROWS,
    SPLITS,
    UNSEEN_ID,
    EncodedField,
    EncodedSequence,
    Encoding,
    Shard,
    Split,
    Tally,
    shard_name,
)
from crossfield.pipeline.data.prepare import targets
from crossfield.pipeline.data.prepare.histories import Built
from crossfield.pipeline.data.prepare.scratch import Steps, read_batch
from crossfield.pipeline.data.prepare.splits import Splitter
from crossfield.pipeline.data.prepare.stage import Chunk
from crossfield.pipeline.storage import Location


def write_shards(
    steps: Steps,
    splitter: Splitter,
    chunks: list[Chunk],
    histories: Built,
    encoding: Encoding,
    folder: Location,
) -> tuple[dict[Split, list[Shard]], dict[Split, Tally]]:
    """Also sets the `mean_length` of each field and sequence, and each target's scale."""
    writer = _ShardWriter(splitter, histories, encoding, folder)
    results = steps.run("Encoding", writer, chunks, [chunk.rows for chunk in chunks], "rows")
    shards, tallies = {}, {}
    for split in SPLITS:
        written = [result[split] for result in results if split in result]
        shards[split] = [Shard(**shard["shard"]) for shard in written]
        sums = {key: _sum(written, key) for key in ("values", "missing", "unseen")}
        labels = {
            t.column: [shard["targets"][t.name] for shard in written] for t in encoding.targets
        }
        tallies[split] = Tally(targets={c: targets.tally(of) for c, of in labels.items()}, **sums)
        if split == "train" and written:
            encoding.targets = [targets.fitted(t, labels[t.column]) for t in encoding.targets]
    train = [result["train"] for result in results if "train" in result]
    ids, rows = _sum(train, "ids"), sum(shard.rows for shard in shards["train"])
    listed: list[EncodedField | EncodedSequence] = [*encoding.fields, *encoding.sequences]
    for feature in listed:
        feature.mean_length = ids.get(feature.name, 0) / max(rows, 1)
    return shards, tallies


def _sum(shards: list[dict[str, Any]], key: str) -> dict[str, int]:
    total: Counter[str] = Counter()
    for shard in shards:
        total.update(shard[key])
    return dict(total)


@dataclass
class _ShardWriter:
    splitter: Splitter
    histories: Built
    encoding: Encoding
    folder: Location

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.folder / "encoding", self.encoding)

    def __call__(self, index: int, chunk: Chunk) -> dict[str, Any]:
        columns, built = read_batch(chunk.file), self.histories.columns(chunk)
        written: dict[str, Any] = {}
        for split, mask in self.splitter.masks(chunk, columns).items():
            kept = _filtered(columns, mask)
            table = self.encoder.encode_columns(kept, _filtered(built, mask))
            if not self.encoding.raw.named("label"):  # an implicit log
                table = table.add_column(0, "label", from_numpy(np.ones(len(table), np.float32)))
            shard = _write(table, self.folder / split / shard_name(index))
            written[split] = {"shard": shard.model_dump(), **self._tally(table, kept)}
        return written

    def _tally(self, table: pa.Table, columns: dict[str, pa.Array]) -> dict[str, Any]:
        tally: dict[str, Any] = {"ids": {}, "values": {}, "missing": {}, "unseen": {}}
        tally["targets"] = {t.name: targets.summarise(table, t) for t in self.encoding.targets}
        stored = self.encoding.id_columns
        for name in dict.fromkeys([*stored, *self.encoding.dense, *self.encoding.vectors]):
            empty = 0
            if name in self.encoding.vectors:
                ids = np.where(pl.Series(columns[name].is_valid()), FIRST_ID, MISSING_ID)
            elif name not in stored:
                ids = to_numpy(columns[name].indices)  # a code is 0 if missing, and never 1
            elif pa.types.is_list((column := table[stored[name]].chunk(0)).type):
                ids = to_numpy(column.flatten())
                empty = int(np.count_nonzero(to_numpy(column.value_lengths()) == 0))
            else:
                ids = to_numpy(column)
            tally["ids"][name], tally["values"][name] = len(ids), len(ids) + empty
            tally["missing"][name] = int(np.count_nonzero(ids == MISSING_ID)) + empty
            tally["unseen"][name] = int(np.count_nonzero(ids == UNSEEN_ID))
        return tally


def _filtered(columns: dict[str, pa.Array], mask: np.ndarray) -> dict[str, pa.Array]:
    if mask.all():
        return columns
    rows = pl.Series(mask).to_arrow()
    return {name: column.filter(rows) for name, column in columns.items()}


def _write(table: pa.Table, file: Location) -> Shard:
    """Bit-packed ids and no codec: smaller than lz4 here, and twice as quick to write and read."""
    schema = pa.schema(field.with_nullable(False) for field in table.schema)
    packed = [
        f"{field.name}.list.element" if pa.types.is_list(field.type) else field.name
        for field in schema
        if field.name.startswith("ids/")
    ]
    fitting = ROW_GROUP_BYTES * len(table) // max(table.nbytes, 1)
    group_rows = min(max(fitting, 1), ROW_GROUP_ROWS)
    write_table(
        pa.Table.from_arrays(table.columns, schema=schema),
        file,
        group_rows,
        compression="none",
        use_dictionary=False,
        write_batch_size=ROW_GROUP_ROWS,
        column_encoding=dict.fromkeys(packed, "DELTA_BINARY_PACKED"),
    )
    return Shard(name=file.name, rows=len(table), group_rows=group_rows)
