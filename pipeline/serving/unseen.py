"""How many scored values have no id of their own: new ones, and those too rare in training."""

from collections import Counter
from dataclasses import dataclass, field

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from crossfield.pipeline.data.manifest import UNSEEN_ID, Encoding


@dataclass
class UnseenCounts:
    rows: int = 0
    values: Counter[str] = field(default_factory=Counter)  # by field, missing ones included
    unseen: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, encoded: pa.Table, encoding: Encoding) -> UnseenCounts:
        counts = cls(encoded.num_rows)
        for each in encoding.fields:
            column = encoded[f"ids/{each.name}"]
            ids = pl.Series(column if each.pooling == "one" else pc.list_flatten(column))
            counts.values[each.name] = len(ids)
            counts.unseen[each.name] = int((ids == UNSEEN_ID).sum())
        return counts

    def add(self, other: UnseenCounts) -> None:
        self.rows += other.rows
        self.values.update(other.values)
        self.unseen.update(other.unseen)

    def rate(self) -> float:
        return self.unseen.total() / max(self.values.total(), 1)

    def rates(self) -> dict[str, float]:
        return {name: self.unseen[name] / max(count, 1) for name, count in self.values.items()}
