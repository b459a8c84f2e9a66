"""Brings the rows of each key together, in memory that does not grow with the log.

Chores deal runs of chunks into partitions by the hash of a key, each run to one file with a batch
for each partition. A partition's chore may answer the chunks likewise, with a batch for each.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import polars as pl
import pyarrow as pa

from crossfield.pipeline.data.prepare.scratch import Steps, read_batch, write_batches
from crossfield.pipeline.data.values import compact, stable_hash, to_arrow
from crossfield.pipeline.storage import Location

PARTITION_ROWS = 1 << 19
MOST_PARTITIONS = 1000  # every chore writes to each, so past this the chores grow instead


@dataclass(frozen=True)
class Partition:
    files: Sequence[Location]
    index: int

    def rows(self) -> pl.DataFrame:
        """In the order of the files, and of the rows that were dealt to each."""
        batches = [pl.DataFrame(read_batch(file, self.index)) for file in self.files]
        return pl.concat(batches, rechunk=True)


def by_key[Source](
    steps: Steps, what: str, read: Callable[[Source], pl.DataFrame], rows: dict[Source, int]
) -> list[Partition]:
    """Deals what is read from sources of so many rows, by its text column `key`."""
    count = count_partitions(sum(rows.values()), PARTITION_ROWS)
    runs = list(runs_of(rows, count))
    chore = partial(_deal_run, read, count, steps.folder(what))
    sizes = [sum(rows[source] for source in run) for run in runs]
    files = [Location(uri) for uri in steps.run(what, chore, runs, sizes, "rows")]
    return [Partition(files, index) for index in range(count if files else 0)]


def count_partitions(load: int, most: int) -> int:
    return min(load // most + 1, MOST_PARTITIONS)


def runs_of[Source](loads: dict[Source, int], count: int) -> Iterator[list[Source]]:
    """About `count` runs of consecutive sources."""
    run, size, most = [], 0, sum(loads.values()) / count
    for source, load in loads.items():
        run.append(source)
        size += load
        if size >= most:
            yield run
            run, size = [], 0
    if run:
        yield run


def deal(rows: pl.DataFrame, key: str, count: int, file: Location) -> str:
    """Returns the file's address, which a chore can pass on."""
    partitions = (stable_hash(rows[key]) % count).astype(np.uint16)
    order = partitions.argsort(kind="stable")
    write_frames(file, (rows[order[part]] for part in slices(partitions[order], count)))
    return file.uri


def placed(chunk: int, rows: pl.DataFrame) -> pl.DataFrame:
    """With the `chunk` and `row` that an answer goes to."""
    return rows.with_row_index("row").with_columns(chunk=pl.lit(chunk, pl.Int32))


def slices(numbers: np.ndarray, count: int) -> list[slice]:
    """Where an ascending array holds each number below `count`."""
    return [slice(*ends) for ends in pairwise(numbers.searchsorted(np.arange(count + 1)).tolist())]


def write_frames(file: Location, frames: Iterable[pl.DataFrame]) -> None:
    write_batches(file, map(_batch, frames))


def _deal_run[Source](
    read: Callable[[Source], pl.DataFrame], count: int, out: Location, index: int, run: list[Source]
) -> str:
    return deal(pl.concat(map(read, run), rechunk=True), "key", count, out / f"{index}.arrow")


def _batch(frame: pl.DataFrame) -> dict[str, pa.Array]:
    return {column.name: compact(to_arrow(column)) for column in frame}
