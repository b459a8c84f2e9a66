"""Step 3: count the training rows' values, in memory that does not grow with their number.

Each chore sums a run of chunks and deals its sums into partitions by hash. Each partition is then
summed by one chore, into a file of `<dataset>/counts/` that has a batch for each vocabulary.

Where rows are held out or counts are carried, the sums have the columns of `DETAILS` too.
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa

from crossfield.pipeline.config.data import DataSettings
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
DETAILS = (
    "trained",  # the count in the training rows
    "total",  # the carried count, and that in the rows which it cannot have covered
    "idle",  # data sets since the value was last counted
)


@dataclass(frozen=True)
class Counts:
    partitions: dict[Location, int]  # with the CRC-32 of each
    samples: list[Location]  # of the training rows' dense and vector columns
    until: float | None  # the latest time that they cover


def count_values(
    steps: Steps, splitter: Splitter, chunks: list[Chunk], earlier: Earlier | None, out: Location
) -> Counts:
    # Rows count too, so that a long log of few values is still shared out.
    loads = {c: c.value_bytes + 4 * c.rows for c in chunks if c.source == "train"}
    carried = earlier.count_sources() if earlier else {}
    partitions = count_partitions(sum(loads.values()) + sum(carried.values()), CHORE_BYTES)
    runs = list(runs_of(loads, count_partitions(sum(loads.values()), CHORE_BYTES)))
    counter = _Counter(splitter, steps.scratch, partitions, earlier)
    rows = [sum(chunk.rows for chunk in run) for run in runs]
    counted = steps.run("Counting", counter.count_run, runs, rows, "rows")
    sums, times = [uri for uri, _ in counted], [time for _, time in counted if time is not None]
    if earlier:
        sums += steps.run("Carrying counts", partial(counter.carry, earlier), list(carried))
        times += [earlier.covered.until] if earlier.covered.until is not None else []
    vocabularies = len(splitter.data.counted)
    files = [out / f"part-{partition:05d}.arrow" for partition in range(partitions)]
    merge = partial(_merge, [Location(uri) for uri in sums], splitter.data)
    checksums = steps.run("Merging counts", merge, files if vocabularies else [])
    return Counts(
        dict(zip(files, checksums, strict=False)),
        [counter.sample_file(index) for index in range(len(runs))],
        max(times, default=None),
    )


@dataclass(frozen=True)
class _Counter:
    splitter: Splitter
    scratch: Location
    partitions: int
    earlier: Earlier | None

    def count_run(self, index: int, run: list[Chunk]) -> tuple[str, float | None]:
        """Returns the file of sums, and the latest time."""
        data, latest = self.splitter.data, []
        parts: dict[str, list[pl.DataFrame]] = {name: [] for name in data.counted}
        samples = {name: [np.empty(0)] for name in data.named("dense", "vector")}
        for chunk in run:
            columns = read_batch(chunk.file)
            masks = self.splitter.masks(chunk, columns)
            train = masks.get("train", np.zeros(chunk.rows, bool))
            counted = np.any([train, *masks.values()], axis=0) if data.count_held_out else train
            if not counted.any():
                continue
            chosen = {"count": counted}
            times = pl.Series(columns[data.time]).to_numpy() if data.time else np.array(np.nan)
            latest.append(np.fmax.reduce(np.where(counted, times, np.nan)))
            if self._is_detailed:
                until = self.earlier.covered.until if self.earlier else None
                covered = chunk.was_counted | (times <= (-np.inf if until is None else until))
                chosen |= {"trained": train, "total": counted & ~covered, "idle": train & False}
            for name, vocabulary in data.tallied.items():
                if vocabulary in parts:
                    parts[vocabulary].append(_count(columns[name], chosen))
            rows = np.flatnonzero(train & self.splitter.sampled(chunk))
            for name, sample in samples.items():
                sample.append(_sizes(decoded(columns[name].take(from_numpy(rows)))))
        joined = {name: from_numpy(np.concatenate(sample)) for name, sample in samples.items()}
        write_batches(self.sample_file(index), [joined])
        sums = (_summed([self._nothing, *parts.pop(name)]) for name in data.counted)
        known = [float(time) for time in latest if not np.isnan(time)]
        return self._deal(f"run-{index}", sums), max(known, default=None)

    def carry(self, earlier: Earlier, index: int, source: Location) -> str:
        earlier.check_counts(source)
        carried = {"count": pl.lit(0), "trained": pl.lit(0)}
        carried |= {"total": pl.col("count"), "idle": pl.col("idle") + 1}
        counts = (earlier.counts(source, name) for name in self.splitter.data.counted)
        nothing = self._nothing
        return self._deal(
            f"earlier-{index}",
            (
                nothing if c is None else c.select("value", **carried).cast(nothing.schema)
                for c in counts
            ),
        )

    @property
    def _is_detailed(self) -> bool:
        return bool(self.earlier or self.splitter.data.count_held_out)

    @property
    def _nothing(self) -> pl.DataFrame:
        return NO_COUNTS.with_columns(**dict.fromkeys(DETAILS * self._is_detailed, pl.col("count")))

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


def _merge(sums: list[Location], data: DataSettings, partition: int, out: Location) -> int:
    vocabularies = len(data.counted)
    parts: list[list[pl.DataFrame]] = [[] for _ in range(vocabularies)]
    for file in sums:
        batch = read_batch(file, partition)
        places = slices(to_numpy(batch.pop("vocabulary")), vocabularies)
        counts = pl.DataFrame(batch)
        for of_vocabulary, place in zip(parts, places, strict=True):
            of_vocabulary.append(counts[place])
    write_frames(out, (_settled(_summed(own or [NO_COUNTS]), data) for own in parts))
    return zlib.crc32(out.read_bytes())


def _settled(sums: pl.DataFrame, data: DataSettings) -> pl.DataFrame:
    """A row that may have been counted before counts once. An expired value is forgotten."""
    if "total" not in sums:
        return sums
    idle = pl.when(pl.col("count") > 0).then(0).otherwise("idle")
    sums = sums.select("value", "trained", count=pl.max_horizontal("count", "total"), idle=idle)
    return sums.filter(pl.col("idle") < data.expire_after) if data.expire_after else sums


def _count(column: pa.Array, chosen: dict[str, np.ndarray]) -> pl.DataFrame:
    """A count for each mask of rows. A number counts for its bucket, so values may repeat."""
    values = pl.Series(flat(column).dictionary)
    if values.dtype != pl.String:
        values = bucket_names().gather(bucket(as_floats(values)))
    counts = {}
    for name, mask in chosen.items():
        kept = column if mask.all() else column.filter(pl.Series(mask).to_arrow())
        counts[name] = np.bincount(to_numpy(flat(kept).indices), minlength=len(values))
    return pl.DataFrame({"value": values, **counts})


def _sizes(cells: pl.Series) -> np.ndarray:
    """Numbers as they are, and the norms of vectors."""
    if cells.dtype == pl.List:
        cells = cells.list.eval(pl.element().cast(pl.Float64) ** 2).list.sum().sqrt()
    return as_floats(cells)


def _summed(parts: list[pl.DataFrame]) -> pl.DataFrame:
    """One row for each value that was counted, nulls aside."""
    counts = pl.concat(parts)
    table = ValueTable(counts["value"])
    sums = {
        column.name: np.bincount(table.column_ids, column.to_numpy(), table.size).astype(np.int64)
        for column in counts.drop("value")
    }
    summed = pl.DataFrame({"value": table.values(), **sums})[FIRST_ID:]
    is_counted = np.any([*sums.values()], axis=0)[FIRST_ID:]
    return summed if is_counted.all() else summed.filter(is_counted)
