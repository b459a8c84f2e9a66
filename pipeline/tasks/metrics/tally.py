"""An external sort of scored rows, in which the rows with equal scores become one entry."""

import tempfile
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import torch.distributed as dist

from crossfield.pipeline.ranks import from_all_ranks

RUN_ROWS = 1 << 18  # sorted in memory at a time
SAMPLES_PER_RUN = 256

# A segment is a set of rows that is ranked on its own: a user's, a slice's, or all of them.
# The cost is minus the score, so that ascending order puts the best first.
KEY = np.dtype([("segment", "i8"), ("cost", "f4")])
ENTRY = np.dtype([*KEY.descr, ("rows", "u4"), ("positive", "f8"), ("negative", "f8")])


class Tally:
    """One rank's entries: sorted runs in a temporary file, and the latest in memory."""

    def __init__(self, distributed: bool, run_rows: int = RUN_ROWS) -> None:
        self._distributed = distributed
        self._run_rows = run_rows
        self._stride = max(1, run_rows // SAMPLES_PER_RUN)
        self._buffer = np.empty(run_rows, ENTRY)
        self._buffered = 0
        self._file: IO[bytes] | None = None
        self._runs: list[tuple[int, int]] = []  # first entry in the file, and length
        self._samples: list[np.ndarray] = []

    def add(self, entries: np.ndarray) -> None:
        while len(entries):
            taken, entries = np.split(entries, [self._run_rows - self._buffered])
            self._buffer[self._buffered : self._buffered + len(taken)] = taken
            self._buffered += len(taken)
            if self._buffered == self._run_rows:
                self._spill()

    def merged(self) -> Iterator[np.ndarray]:
        """Every rank's entries in order, in chunks. All ranks iterate; only rank 0 gets any."""
        latest = _condense(self._buffer[: self._buffered])
        bounds = self._bounds([*self._samples, self._sample(latest)])
        latest_cuts = _cuts(latest, bounds)
        cuts = [first + _cuts(self._read(first, size), bounds) for first, size in self._runs]
        for part in range(len(bounds) + 1):
            pieces = [self._read(run[part], run[part + 1] - run[part]) for run in cuts]
            pieces.append(latest[latest_cuts[part] : latest_cuts[part + 1]])
            chunk = _condense(np.concatenate(self._to_first_rank(np.concatenate(pieces))))
            if len(chunk):
                yield chunk
        if self._file:
            self._file.close()

    def _spill(self) -> None:
        run = _condense(self._buffer)
        self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
        self._runs.append((self._file.tell() // ENTRY.itemsize, len(run)))
        self._file.write(run.data)
        self._samples.append(self._sample(run))
        self._buffered = 0

    def _read(self, first: int, size: int) -> np.ndarray:
        assert self._file
        self._file.seek(first * ENTRY.itemsize)
        return np.frombuffer(self._file.read(size * ENTRY.itemsize), ENTRY)

    def _sample(self, run: np.ndarray) -> np.ndarray:
        return run[self._stride - 1 :: self._stride].copy()

    def _bounds(self, samples: list[np.ndarray]) -> np.ndarray:
        """Entries that cut the whole order into parts of about a run's size.

        A run holds each key once, so no amount of ties makes a part large.
        """
        sample = np.concatenate(from_all_ranks(np.concatenate(samples), self._distributed))
        step = self._run_rows // self._stride
        return sample[_order(sample)[step::step]]

    def _to_first_rank(self, entries: np.ndarray) -> list[Any]:
        if not self._distributed:
            return [entries]
        gathered = [entries] * dist.get_world_size() if dist.get_rank() == 0 else None
        dist.gather_object(entries, gathered, dst=0)
        return gathered or [entries[:0]]


def _order(entries: np.ndarray) -> np.ndarray:
    by_cost = np.argsort(entries["cost"])  # several times quicker than np.lexsort
    return by_cost[np.argsort(entries["segment"][by_cost], kind="stable")]


def _condense(entries: np.ndarray) -> np.ndarray:
    """Sort, and add up the entries that share a key."""
    entries = entries.take(_order(entries))
    segment, cost = entries["segment"], entries["cost"]
    is_new = np.ones(len(entries), bool)
    is_new[1:] = (segment[1:] != segment[:-1]) | (cost[1:] != cost[:-1])
    starts = np.flatnonzero(is_new)
    condensed = entries.take(starts)
    for name in ("rows", "positive", "negative"):
        condensed[name] = np.add.reduceat(entries[name], starts)
    return condensed


def _cuts(run: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Where each part starts in a sorted run, and where the last one ends."""
    run_keys, bound_keys = (part[["segment", "cost"]].astype(KEY) for part in (run, bounds))
    return np.array([0, *np.searchsorted(run_keys, bound_keys), len(run)])
