"""Step 3: count the training rows' values, in memory that does not grow with their number.

Each chore sums a run of chunks and deals its sums into partitions by hash. Each partition is then
summed by one chore, into a file of `<dataset>/counts/` that has a batch for each vocabulary.
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa

from crossfield.pipeline.data.arrays import from_numpy, to_numpy
from crossfield.pipeline.data.encoder import as_floats
from crossfield.pipeline.data.manifest import FIRST_ID
from crossfield.pipeline.data.numbers import bucket, bucket_names
from crossfield.pipeline.data.prepare.earlier import Earlier
from crossfield.pipeline.data.prepare.partitions import (
    count_partitions,
    deal,
    runs_of,
    slices,
    write_frames,
)
from crossfield.pipeline.data.prepare.scratch import Steps, read_batch, write_batches
from crossfield.pipeline.data.prepare.splits import Splitter
from crossfield.pipeline.data.prepare.stage import Chunk, flat
from crossfield.pipeline.data.values import (
    ValueTable,
    decoded,
)
from crossfield.pipeline.storage import Location

CHORE_BYTES = 32 << 20  # of values
NO_COUNTS = pl.DataFrame(schema={"value": pl.String, "count": pl.Int64})


@dataclass(frozen=True)
class Counted:
    partitions: dict[Location, int]  # with the CRC-32 of each
    samples: list[Location]  # of the training rows' dense and vector columns


def count_values(
    steps: Steps, splitter: Splitter, chunks: list[Chunk], earlier: Earlier | None, out: Location
) -> Counted:
    # Rows count too, so that a long log of few values is still shared out.
    loads = {c: c.value_bytes + 4 * c.rows for c in chunks if c.source == "train"}
    carried = earlier.count_sources() if earlier else {}
    partitions = count_partitions(sum(loads.values()) + sum(carried.values()), CHORE_BYTES)
    runs = list(runs_of(loads, count_partitions(sum(loads.values()), CHORE_BYTES)))
    counter = _Counter(splitter, steps.scratch, partitions)
    rows = [sum(chunk.rows for chunk in run) for run in runs]
    sums = steps.run("Counting", counter.count_run, runs, rows, "rows")
    if earlier:
        sums += steps.run("Carrying counts", partial(counter.carry, earlier), list(carried))
    vocabularies = len(splitter.data.counted)
    files = [out / f"part-{partition:05d}.arrow" for partition in range(partitions)]
    merge = partial(_merge, [Location(uri) for uri in sums], vocabularies)
    checksums = steps.run("Merging counts", merge, files if vocabularies else [])
    return Counted(
        dict(zip(files, checksums, strict=False)),
        [counter.sample_file(index) for index in range(len(runs))],
    )


@dataclass(frozen=True)
class _Counter:
    splitter: Splitter
    scratch: Location
    partitions: int

    def count_run(self, index: int, run: list[Chunk]) -> str:
        data = self.splitter.data
        parts: dict[str, list[pl.DataFrame]] = {name: [] for name in data.counted}
        samples = {name: [np.empty(0)] for name in data.named("dense", "vector")}
        for chunk in run:
            columns = read_batch(chunk.file)
            masks = self.splitter.masks(chunk, columns)
            train = masks.get("train", np.zeros(chunk.rows, bool))
            counted = np.any([train, *masks.values()], axis=0) if data.count_held_out else train
            if not counted.any():
                continue
            kept = None if counted.all() else pl.Series(counted).to_arrow()
            for name, vocabulary in data.tallied.items():
                if vocabulary in parts:
                    column = columns[name] if kept is None else columns[name].filter(kept)
                    parts[vocabulary].append(_count(flat(column)))
            rows = np.flatnonzero(train & self.splitter.sampled(chunk))
            for name, sample in samples.items():
                sample.append(_sizes(decoded(columns[name].take(from_numpy(rows)))))
        joined = {name: from_numpy(np.concatenate(sample)) for name, sample in samples.items()}
        write_batches(self.sample_file(index), [joined])
        return self._deal(f"run-{index}", (_summed(parts.pop(name)) for name in data.counted))

    def carry(self, earlier: Earlier, index: int, source: Location) -> str:
        return self._deal(f"earlier-{index}", earlier.counts(source))

    def sample_file(self, index: int) -> Location:
        return self.scratch / "samples" / f"{index}.arrow"

    def _deal(self, name: str, by_vocabulary: Iterable[pl.DataFrame]) -> str:
        """Write a batch for each partition, sorted by vocabulary."""
        parts = [
            counts.with_columns(vocabulary=pl.lit(index, pl.Int16))
            for index, counts in enumerate(by_vocabulary)
        ]
        file = self.scratch / "sums" / f"{name}.arrow"
        if not parts:
            return file.uri
        return deal(pl.concat(parts, rechunk=True), "value", self.partitions, file)


def _merge(sums: list[Location], vocabularies: int, partition: int, out: Location) -> int:
    parts: list[list[pl.DataFrame]] = [[] for _ in range(vocabularies)]
    for file in sums:
        batch = read_batch(file, partition)
        places = slices(to_numpy(batch.pop("vocabulary")), vocabularies)
        counts = pl.DataFrame(batch)
        for of_vocabulary, place in zip(parts, places, strict=True):
            of_vocabulary.append(counts[place])
    write_frames(out, map(_summed, parts))
    return zlib.crc32(out.read_bytes())


def _count(column: pa.DictionaryArray) -> pl.DataFrame:
    """A number counts for its bucket, so values may repeat."""
    values = pl.Series(column.dictionary)
    if values.dtype != pl.String:
        values = bucket_names().gather(bucket(as_floats(values)))
    counts = np.bincount(to_numpy(column.indices), minlength=len(values))
    return pl.DataFrame({"value": values, "count": counts})


def _sizes(cells: pl.Series) -> np.ndarray:
    """Numbers as they are, and the norms of vectors."""
    if cells.dtype == pl.List:
        cells = cells.list.eval(pl.element().cast(pl.Float64) ** 2).list.sum().sqrt()
    return as_floats(cells)


def _summed(parts: list[pl.DataFrame]) -> pl.DataFrame:
    """One row for each value that was counted, nulls aside."""
    counts = pl.concat([NO_COUNTS, *parts])
    table = ValueTable(counts["value"])
    sums = np.bincount(table.column_ids, counts["count"].to_numpy(), table.size).astype(np.int64)
    summed = pl.DataFrame({"value": table.values(), "count": sums})[FIRST_ID:]
    return summed if sums[FIRST_ID:].all() else summed.filter(sums[FIRST_ID:] > 0)
