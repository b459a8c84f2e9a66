"""Reads runs of rows from a split's shards: each row group once, and many of them at a time."""

import itertools
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa

from crossfield.pipeline.data.checked import CheckedFile, damaged
from crossfield.pipeline.data.manifest import Shard
from crossfield.pipeline.data.order import LANES
from crossfield.pipeline.parallel import drawn_ahead
from crossfield.pipeline.storage import Location

# Object storage answers after tens of milliseconds, and a row group is decoded in two.
THREADS, GROUPS_AHEAD = 32, 64


class _Group(NamedTuple):
    shard: int
    number: int


_Slices = list[tuple[_Group, int, int]]  # with the first row in the group, and the count


class ShardReader:
    """Rows are numbered through the shards, in the order given."""

    def __init__(self, folder: Location, shards: Sequence[Shard]) -> None:
        self._folder, self._shards = folder, shards
        self._starts = [0, *itertools.accumulate(shard.rows for shard in shards)]

    def tables(self, lots: Iterable[Sequence[range]]) -> Iterator[pa.Table]:
        """Each lot's rows. A group that two lots in a row need is kept between them."""
        planned, sliced = itertools.tee(map(self._slices, lots))
        pool = ThreadPoolExecutor(THREADS, "shards")
        opening = lru_cache(2 * LANES)(lambda shard: pool.submit(self._open, shard))
        started = (
            pool.submit(_read, opening(group.shard), group.number)
            for before, slices in itertools.pairwise(itertools.chain([[]], planned))
            for group in _groups(slices, but=before)
        )
        reads = drawn_ahead(started, GROUPS_AHEAD)
        held: dict[_Group, pa.Table] = {}
        try:
            for slices, following in itertools.pairwise(itertools.chain(sliced, [[]])):
                held |= {g: next(reads).result() for g in _groups(slices) if g not in held}
                parts = [held[group].slice(first, count) for group, first, count in slices]
                held = {group: held[group] for group in _groups(following) if group in held}
                yield pa.concat_tables(parts)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _slices(self, blocks: Sequence[range]) -> _Slices:
        slices = []
        for block in blocks:
            row = block.start
            while row < min(block.stop, self._starts[-1]):
                shard = bisect_right(self._starts, row) - 1
                size = self._shards[shard].group_rows
                number, first = divmod(row - self._starts[shard], size)
                count = min(size - first, block.stop - row, self._starts[shard + 1] - row)
                slices.append((_Group(shard, number), first, count))
                row += count
        return slices or [(_Group(0, 0), 0, 0)]  # no rows, but the columns

    def _open(self, shard: int) -> CheckedFile:
        location = self._folder / self._shards[shard].name
        file = CheckedFile(location)
        if file.rows != self._shards[shard].rows:
            raise damaged(location)
        return file


def _read(opened: Future[CheckedFile], group: int) -> pa.Table:
    return opened.result().read([group])


def _groups(slices: _Slices, but: _Slices | tuple[()] = ()) -> list[_Group]:
    """In order, each once."""
    left_out = {group for group, _, _ in but}
    return list(dict.fromkeys(group for group, _, _ in slices if group not in left_out))
