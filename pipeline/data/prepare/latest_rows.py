"""The features that each user's, or each item's, latest training row has."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from crossfield.pipeline.config.schema import Tower
from crossfield.pipeline.data.arrays import from_numpy
from crossfield.pipeline.data.checked import read_table, write_table
from crossfield.pipeline.data.encoder import Encoder
from crossfield.pipeline.data.manifest import FIRST_ID
from crossfield.pipeline.data.prepare.earlier import Earlier
from crossfield.pipeline.data.prepare.scratch import read_batch
from crossfield.pipeline.data.prepare.splits import Splitter
from crossfield.pipeline.data.prepare.stage import Chunk
from crossfield.pipeline.data.user_item.catalogue import catalogue_file
from crossfield.pipeline.data.values import decoded

_TIME = "/time"  # beside the features' names


@dataclass(frozen=True)
class LatestRows:
    """A chore for each tower, which holds about twice the rows that it stores."""

    splitter: Splitter
    chunks: list[Chunk]
    encoder: Encoder
    earlier: Earlier | None

    def __call__(self, _: int, features: tuple[Tower, list[str]]) -> None:
        tower, names = features
        [key] = self.encoder.schema.named(tower)
        parts = self._carried(tower, key)
        for chunk in self.chunks:
            parts.append(self._of_chunk(chunk, key, names))
            if sum(map(len, parts)) > 2 * len(parts[0]):
                parts = [_latest(parts, key)]
        rows = _latest(parts, key).select(key, *names).sort(key)
        write_table(rows.to_arrow(), catalogue_file(self.encoder.folder, tower))

    def _carried(self, tower: Tower, key: str) -> list[pl.DataFrame]:
        """Of those who keep an id, but may have no row today."""
        if not (self.earlier and (file := catalogue_file(self.earlier.folder, tower)).exists()):
            return []
        rows = pl.DataFrame(read_table(file)).with_columns(pl.lit(-np.inf).alias(_TIME))
        return [rows.filter(self.encoder.ids(key, rows[key]) >= FIRST_ID)] if key in rows else []

    def _of_chunk(self, chunk: Chunk, key: str, names: list[str]) -> pl.DataFrame:
        columns, time = read_batch(chunk.file), self.encoder.schema.time
        train = self.splitter.masks(chunk, columns).get("train", False)
        times = pl.Series(columns[time]).fill_null(-np.inf) if time else 0.0
        rows = pl.DataFrame({key: decoded(columns[key]), _TIME: times}).with_row_index("/row")
        rows = _latest([rows.filter(train)], key)
        places = from_numpy(rows.drop_in_place("/row").to_numpy())
        return rows.with_columns(decoded(columns[name].take(places)).alias(name) for name in names)


def _latest(parts: list[pl.DataFrame], key: str) -> pl.DataFrame:
    """Of equal times, the last row."""
    rows = pl.concat(parts, how="diagonal").drop_nulls(key).sort(_TIME, maintain_order=True)
    return rows.filter(pl.col(key).is_last_distinct())
