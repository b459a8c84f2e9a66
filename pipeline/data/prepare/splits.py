"""Step 2: which split each row is in. Chance is a function of the seed and the row's number."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa

from crossfield.pipeline.config.data import DataSettings
from crossfield.pipeline.data.arrays import to_numpy
from crossfield.pipeline.data.chance import scrambled, uniform
from crossfield.pipeline.data.manifest import SPLITS, Split
from crossfield.pipeline.data.prepare.partitions import (
    Partition,
    by_key,
    placed,
    slices,
    write_frames,
)
from crossfield.pipeline.data.prepare.scratch import Steps, read_batch
from crossfield.pipeline.data.prepare.stage import Chunk
from crossfield.pipeline.data.values import decoded
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.storage import Location

SAMPLE_ROWS = 200_000  # that scalers and the times between splits are fitted on
_SAMPLING, _NEGATIVES, _SHUFFLING, _LEAVING_OUT = 0, 1, 2, 6  # independent streams of chance


@dataclass(frozen=True)
class Splitter:
    data: DataSettings
    log_rows: int  # in `data.path`
    starts: tuple[float, float]  # the rank or time at which validation starts, and the test
    left_out: tuple[Location, ...] = ()  # with a batch for each chunk: its held-out rows
    notes: tuple[str, ...] = ()

    def masks(self, chunk: Chunk, columns: dict[str, pa.Array]) -> dict[Split, np.ndarray]:
        """The chunk's rows of each split that has any. Dropped negatives are in none."""
        if chunk.source != "train":
            return {chunk.source: np.ones(chunk.rows, bool)}
        rank = _row_numbers(chunk)
        if self.data.split == "time":
            rank = self._times(columns)
        elif self.left_out:
            rank, held = np.zeros(chunk.rows), Partition(self.left_out, chunk.index).rows()
            rank[held["row"].to_numpy()] = held["split"].to_numpy()
        elif self.data.split == "random":
            rank = _shuffled(rank, self.log_rows, self.data.seed)
        train, test = rank < self.starts[0], rank >= self.starts[1]
        valid = ~(train | test)
        if self.data.negative_rate < 1:
            chance = uniform(_row_numbers(chunk), self.data.seed, _NEGATIVES)
            train &= (chance < self.data.negative_rate) | (to_numpy(columns[self.data.label]) > 0)
        return {split: m for split, m in zip(SPLITS, (train, valid, test), strict=True) if m.any()}

    def sampled(self, chunk: Chunk) -> np.ndarray:
        """The chunk's share of a fixed sample of the log, which is all of a small one."""
        return uniform(_row_numbers(chunk), 0, _SAMPLING) * self.log_rows < SAMPLE_ROWS

    def sample_times(self, _: int, chunk: Chunk) -> list[float]:
        return self._times(read_batch(chunk.file))[self.sampled(chunk)].tolist()

    def users_and_times(self, chunk: Chunk) -> pl.DataFrame:
        """Where the log has no times, chance stands in."""
        columns, data = read_batch(chunk.file), self.data
        chance = partial(uniform, _row_numbers(chunk), data.seed, _LEAVING_OUT)
        times = pl.Series(self._times(columns) if data.time else chance())
        users = decoded(columns[data.named("user")[0]])
        return placed(chunk.index, pl.DataFrame({"key": users, "time": times}))

    def _times(self, columns: dict[str, pa.Array]) -> np.ndarray:
        times = columns[self.data.named("time")[0]]
        if times.null_count:
            raise UserError(
                f"data.split={self.data.split} needs a time on every row, and some of "
                f"{self.data.path} has none. Fill them in, or use another split."
            )
        return to_numpy(times)


def plan_splits(
    steps: Steps, data: DataSettings, chunks: list[Chunk], given: Collection[Split]
) -> Splitter:
    """Splits that are not `given` as files of their own are taken from the log."""
    log = [chunk for chunk in chunks if chunk.source == "train"]
    rows = sum(chunk.rows for chunk in log)
    wanted = [split for split in SPLITS[:0:-1] if split not in given]
    if data.split == "leave_one_out" and wanted and rows:
        return _leave_out(steps, Splitter(data, rows, (1, 2)), log, wanted)
    valid = 0 if "valid" in given else data.valid_fraction
    test = 0 if "test" in given else data.test_fraction
    shares = (1 - valid - test, 1 - test)
    splitter = Splitter(data, rows, (_count(shares[0], rows), _count(shares[1], rows)))
    if data.split != "time" or not rows:
        return splitter
    samples = steps.run("Sampling times", splitter.sample_times, log)
    times = np.array([time for sample in samples for time in sample])
    return replace(splitter, starts=_times_between(times, shares))


def _leave_out(steps: Steps, splitter: Splitter, log: list[Chunk], wanted: list[Split]) -> Splitter:
    """Each user's last rows for the wanted splits in turn, as long as one is left to train on."""
    users = by_key(steps, "Dealing users", splitter.users_and_times, {c: c.rows for c in log})
    files = tuple(steps.folder("Leaving out") / f"{part.index}.arrow" for part in users)
    shorts = steps.run("Leaving out", partial(_last_rows, wanted, len(log), files), users)
    notes = [
        f"{short:,} users have too few items to give one to the {split} split."
        for split, short in zip(wanted, np.sum(shorts, axis=0), strict=True)
        if short
    ]
    if not splitter.data.time:
        notes.append(
            "The log has no times, so validation is one seeded random training item a user."
        )
    return replace(splitter, left_out=files, notes=tuple(notes))


def _last_rows(
    wanted: list[Split], chunks: int, files: tuple[Location, ...], index: int, users: Partition
) -> list[int]:
    """Returns how many users had no row for each of the wanted splits."""
    rows, key = users.rows().sort("time", maintain_order=True), pl.col("key")
    count, parts = rows["key"].n_unique(), []
    for split in wanted:
        last = rows.select(key.is_last_distinct() & ~key.is_first_distinct()).to_series()
        parts.append(rows.filter(last).select("chunk", "row", split=SPLITS.index(split)))
        rows = rows.filter(~last)
    held = pl.concat(parts).sort("chunk", "row")
    write_frames(files[index], (held[part] for part in slices(held["chunk"].to_numpy(), chunks)))
    return [count - len(part) for part in parts]


def _count(share: float, rows: int) -> int:
    return int(round(share * rows, 6))  # 0.8 of 10 rows is 8, however 0.8 was rounded


def _times_between(times: np.ndarray, shares: tuple[float, float]) -> tuple[float, float]:
    """The cuts nearest to the shares that keep equal times together and leave no split empty."""
    distinct, counts = np.unique(times, return_counts=True)
    has_valid, has_test = shares[0] < shares[1], shares[1] < 1
    if len(distinct) < 1 + has_valid + has_test:
        raise UserError(
            f"data.split=time needs a different time for each split, and the log has "
            f"{len(distinct)}. Use data.split=order, or give data.valid and data.test."
        )
    before = np.append(0, counts.cumsum())
    valid, test = (int(np.abs(before - _count(share, len(times))).argmin()) for share in shares)
    test = min(max(test, 1 + has_valid), len(distinct) - has_test)
    valid = min(max(valid, 1), test - has_valid)
    starts = [*distinct.tolist(), np.inf]
    return starts[valid], starts[test]


def _row_numbers(chunk: Chunk) -> np.ndarray:
    return np.arange(chunk.first_row, chunk.first_row + chunk.rows, dtype=np.uint64)


def _shuffled(numbers: np.ndarray, size: int, seed: int) -> np.ndarray:
    """Places in a permutation of range(size), so that splits get their exact shares.

    A Feistel network permutes a power of 4; what lands outside the range goes through it again.
    """
    half = (size.bit_length() + 1) // 2
    left, right = numbers >> half, numbers & (1 << half) - 1
    for turn in range(4):
        left, right = right, left ^ scrambled(right, seed, _SHUFFLING + turn) >> 64 - half
    places = left << half | right
    if (outside := places >= size).any():
        places[outside] = _shuffled(places[outside], size, seed)
    return places
