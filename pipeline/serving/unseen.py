"""How many scored values have no id of their own: new ones, and those too rare in training."""

import threading
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from crossfield.pipeline.data.manifest import UNSEEN_ID, Encoding

Counted = tuple[tuple[str, ...], np.ndarray | int, np.ndarray]  # fields, their values, and unseen


@dataclass
class UnseenCounts:
    rows: int = 0
    values: Counter[str] = field(default_factory=Counter)  # by field, missing ones included
    unseen: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, encoded: pa.Table, encoding: Encoding) -> UnseenCounts:
        counts = cls(encoded.num_rows)
        for name, stored in encoding.id_columns.items():
            column = encoded[stored]
            ids = pl.Series(pc.list_flatten(column) if pa.types.is_list(column.type) else column)
            counts.values[name], counts.unseen[name] = len(ids), int((ids == UNSEEN_ID).sum())
        return counts

    def add(self, other: UnseenCounts) -> None:
        self.rows += other.rows
        self.values.update(other.values)
        self.unseen.update(other.unseen)

    def rate(self) -> float:
        return self.unseen.total() / max(self.values.total(), 1)

    def rates(self) -> dict[str, float]:
        return {name: self.unseen[name] / max(count, 1) for name, count in self.values.items()}


class UnseenTally:
    """Adds up in arrays, which is quick enough to do for every request. Shared between threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._rows = 0
        self._sums: dict[tuple[str, ...], tuple[np.ndarray | int, np.ndarray | int]] = {}

    def add(self, rows: int, counts: list[Counted]) -> None:
        with self._lock:
            self._rows += rows
            for fields, values, unseen in counts:
                before = self._sums.get(fields, (0, 0))
                self._sums[fields] = before[0] + values, before[1] + unseen

    def take(self) -> UnseenCounts:
        """What was added since the last call."""
        with self._lock:
            taken, sums, self._rows, self._sums = UnseenCounts(self._rows), self._sums, 0, {}
        for fields, both in sums.items():
            for counter, numbers in zip((taken.values, taken.unseen), both, strict=True):
                each = np.broadcast_to(numbers, len(fields)).tolist()
                counter.update(dict(zip(fields, each, strict=True)))
        return taken
