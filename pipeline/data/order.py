"""The order of training rows: a function of seed, epoch and step, whatever the number of workers.

The shards are shuffled, laid end to end and cut into LANES lanes. The next block of each lane makes
a window. A window's rows are taken from the lanes in turn, shuffled within their blocks, and a
batch is a run of that sequence. Workers own lanes, so each reads only its own rows, and forwards.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

LANES = 64


@dataclass(frozen=True)
class Window:
    """One worker's part of a window."""

    order: NDArray[np.int32]  # into its blocks' rows laid end to end
    positions: NDArray[np.int64]  # of those rows in the epoch, ascending
    end: int  # the position where the next window starts


class EpochOrder:
    def __init__(self, shard_rows: Sequence[int], window_rows: int, seed: int, epoch: int) -> None:
        self._key, rows = (seed, epoch), sum(shard_rows)
        random = np.random.default_rng(self._key)
        self.windows = -(-rows // window_rows)
        slots = self.windows * LANES
        # The longer blocks come first, so taking from the lanes in turn never meets an empty one.
        sizes = rows // slots + (np.arange(slots) < rows % slots)
        self._sizes = sizes.reshape(self.windows, LANES)
        self._dealt = random.permutation(LANES)  # the lanes, as they lie in the shards
        laid = self._sizes[:, self._dealt].T
        self._starts = np.empty_like(self._sizes)
        self._starts[:, self._dealt] = (laid.cumsum().reshape(laid.shape) - laid).T
        self._ends = self._sizes.sum(axis=1).cumsum()
        self.shards = list(range(len(shard_rows)))
        if self.windows > 1:  # one window mixes all rows anyway
            random.shuffle(self.shards)

    def window_at(self, position: int) -> int:
        return int(np.searchsorted(self._ends, position, side="right"))

    def blocks(self, index: int, rank: int, workers: int) -> list[range]:
        """A worker's rows of a window, numbered through `shards`."""
        lanes = self._lanes(rank, workers)
        starts, sizes = self._starts[index, lanes], self._sizes[index, lanes]
        return list(map(range, starts.tolist(), (starts + sizes).tolist(), strict=True))

    def window(self, index: int, rank: int, workers: int) -> Window:
        start, end = int(self._ends[index - 1]) if index else 0, int(self._ends[index])
        own = range(rank, LANES, workers)
        source = np.empty((len(own), self._sizes[index, 0]), np.int32)
        offset = 0
        for lane in self._lanes(rank, workers):
            size, random = self._sizes[index, lane], (*self._key, 1, index * LANES + lane)
            source[own.index(lane), :size] = offset + np.random.default_rng(random).permutation(
                size
            )
            offset += size
        positions = start + np.add.outer(LANES * np.arange(source.shape[1]), own)
        return Window(source.T.ravel()[:offset], positions.ravel()[:offset], end)

    def _lanes(self, rank: int, workers: int) -> list[int]:
        return [lane for lane in self._dealt.tolist() if lane % workers == rank]
