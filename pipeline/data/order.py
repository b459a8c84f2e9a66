"""The order of training rows: a function of seed, epoch and step, whatever the number of workers.

The rows are cut into blocks, which are shuffled and dealt to LANES lanes. One block from each lane
makes a window. A window's rows are taken from the lanes in turn, shuffled within their blocks, and
a batch is a run of that sequence. Workers own lanes, so each reads only its own blocks.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

LANES = 64


@dataclass(frozen=True)
class Window:
    """One worker's part of a window."""

    blocks: list[range]  # of row numbers, ascending
    order: NDArray[np.int64]  # into the blocks' rows laid end to end
    positions: NDArray[np.int64]  # of those rows in the epoch, ascending
    end: int  # the position where the next window starts


class EpochOrder:
    def __init__(self, rows: int, window_rows: int, seed: int, epoch: int) -> None:
        self._key = (seed, epoch)
        self.windows = -(-rows // window_rows)
        slots = self.windows * LANES
        # The longer blocks come first, so taking from the lanes in turn never meets an empty one.
        self._sizes = rows // slots + (np.arange(slots) < rows % slots)
        dealt = np.random.default_rng(self._key).permutation(slots)
        self._starts = np.empty(slots, np.int64)
        self._starts[dealt] = np.cumsum(self._sizes[dealt]) - self._sizes[dealt]
        self._ends = np.cumsum(self._sizes)[LANES - 1 :: LANES]

    def window_at(self, position: int) -> int:
        return int(np.searchsorted(self._ends, position, side="right"))

    def window(self, index: int, rank: int, workers: int) -> Window:
        start, end = int(self._ends[index - 1]) if index else 0, int(self._ends[index])
        slots = [index * LANES + lane for lane in range(rank, LANES, workers)]
        slots.sort(key=lambda slot: self._starts[slot])
        source = np.full(end - start, -1)
        blocks, offset = [], 0
        for slot in slots:
            first, size = int(self._starts[slot]), int(self._sizes[slot])
            shuffled = np.random.default_rng((*self._key, 1, slot)).permutation(size)
            source[slot % LANES :: LANES] = offset + shuffled
            blocks.append(range(first, first + size))
            offset += size
        owned = np.flatnonzero(source >= 0)
        return Window(blocks, source[owned], start + owned, end)
