"""Sequences as shard columns: from lists that rows carry, or from each key's earlier events.

Events are a frame of `key`, `time` and, for each column of a sequence's `of`, `value/OF`. They hold
text, since a value that is unseen today may have an id tomorrow.
"""

from collections.abc import Callable, Iterable

import numpy as np
import polars as pl
import pyarrow as pa

from crossfield.pipeline.data.arrays import from_numpy, to_numpy
from crossfield.pipeline.data.checked import read_table
from crossfield.pipeline.data.manifest import EncodedSequence
from crossfield.pipeline.data.values import ValueTable
from crossfield.pipeline.storage import Location


class History:
    """Events by key and time. Those of equal time stay in the order given."""

    def __init__(
        self,
        sequence: EncodedSequence,
        events: pl.DataFrame,
        to_ids: Callable[[str, pl.Series], np.ndarray],
    ) -> None:
        self._sequence, self._keys = sequence, ValueTable(events["key"].unique())
        moments = self._moments(events["key"], events["time"].to_numpy())
        self._order = moments.argsort(kind="stable")
        self._sorted = moments[self._order]
        self._starts = self._sorted.real.searchsorted(np.arange(self._keys.size + 1))
        self._ids = [to_ids(name, events[f"value/{name}"])[self._order] for name in sequence.of]
        self._latest = events["time"].to_numpy().max(initial=-np.inf)

    def before(self, keys: pl.Series, times: np.ndarray) -> dict[str, pa.Array]:
        """Each row's columns. A row whose time is NaN comes just after the latest event."""
        untimed = np.isnan(times)
        moments = self._moments(keys, np.where(untimed, np.inf, times))
        ends = self._sorted.searchsorted(moments)
        lengths = np.minimum(
            ends - self._starts[moments.real.astype(int)], self._sequence.max_length
        )
        offsets = np.append(0, lengths.cumsum())
        places = (ends - offsets[1:]).repeat(lengths) + np.arange(offsets[-1])
        now = np.where(untimed, self._latest, times).repeat(lengths)
        gaps = (now - self._sorted.imag[places]).astype(np.float32)
        columns = [_lists(offsets, values) for values in (*(i[places] for i in self._ids), gaps)]
        return dict(zip(self._sequence.columns, columns, strict=True))

    def newest(self) -> np.ndarray:
        """The places among the events of each key's last `max_length`, in order."""
        ends = self._starts[1:].repeat(np.diff(self._starts))
        return self._order[ends - np.arange(len(ends)) <= self._sequence.max_length]

    def _moments(self, keys: pl.Series, times: np.ndarray) -> np.ndarray:
        """Pairs of key and time, as complex numbers: NumPy orders those by both parts in turn."""
        return np.stack([self._keys.find(keys), times], axis=1).view(np.complex128)[:, 0]


def positions(lists: pa.ListArray) -> pa.Array:
    """Gaps for events without times: n for the first of n, down to 1."""
    offsets = to_numpy(lists.offsets)
    ends = offsets[1:].repeat(np.diff(offsets))
    return _lists(offsets, (ends - np.arange(offsets[-1])).astype(np.float32))


def stored_events(sequence: EncodedSequence, files: Iterable[Location]) -> pl.DataFrame:
    values = {f"value/{name}": pl.String for name in sequence.of}
    nothing = pl.DataFrame(schema={"key": pl.String, "time": pl.Float64, **values})
    return pl.concat([nothing, *(pl.DataFrame(read_table(file)) for file in files)], rechunk=True)


def merged(stored: pl.DataFrame, new: pl.DataFrame, joined: Iterable[str]) -> pl.DataFrame:
    """An event that both have, as when the same day is read again, counts once.

    The `joined` columns may have changed with their side file, so the others tell events apart.
    """
    if stored.is_empty():
        return new
    values = {*stored.columns} - {"key", "time"}
    same = ["key", "time", *(values - {f"value/{name}" for name in joined} or values)]
    own = stored.join(new, same, "anti", nulls_equal=True, maintain_order="left")
    return pl.concat([own, new], rechunk=True)


def _lists(offsets: np.ndarray, values: np.ndarray) -> pa.Array:
    return pa.ListArray.from_arrays(from_numpy(offsets.astype(np.int32)), from_numpy(values))
