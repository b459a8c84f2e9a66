"""All users, or all items, each with the features of its tower.

A side file gives its columns. Those of the log are as in the user's or item's latest training row,
which `encoding/catalogue/TOWER.parquet` holds.
"""

from functools import cached_property

import numpy as np
import polars as pl
import pyarrow as pa

from crossfield.pipeline.config.schema import Schema, Tower
from crossfield.pipeline.data.checked import read_table
from crossfield.pipeline.data.encoder import Encoder
from crossfield.pipeline.data.raw.canonical import assemble
from crossfield.pipeline.data.raw.layout import Wanted
from crossfield.pipeline.data.raw.side import join_side_files, side_table
from crossfield.pipeline.data.user_item.titles import read_titles
from crossfield.pipeline.data.values import ValueTable
from crossfield.pipeline.storage import Location

CATALOGUE_FOLDER = "catalogue"


class Catalogue:
    """A row for each id, and after those one for each value that only a side file has."""

    def __init__(self, encoder: Encoder, tower: Tower) -> None:
        self._encoder, self._tower, schema = encoder, tower, encoder.schema
        [self.key] = schema.named(tower)
        known = encoder.vocabulary(self.key)["value"].alias(self.key)
        sides = [name for name, side in schema.side_files.items() if side.key == self.key]
        listed = (side_table(schema, name)[self.key] for name in sides)
        self.values = pl.concat([known, *listed]).rechunk()
        self.values = self.values.filter(self.values.is_first_distinct() | self.values.is_null())

    def __len__(self) -> int:
        return len(self.values)

    def find(self, values: pl.Series) -> np.ndarray:
        """The row of each text. One that has no row gets the unseen id's."""
        return self._rows.find(values)

    def frame(self, rows: np.ndarray) -> pl.DataFrame:
        """Canonical rows to score. The features of the other tower, or of neither, are missing."""
        logged = self._logged[rows]
        keys = {column.name: column for column in logged if column.dtype == pl.String}
        frame = assemble(keys, {}, Wanted(self._encoder.schema, need_label=False), len(rows))
        return frame.with_columns(
            own.zip_with(own.is_not_null(), frame[own.name]) for own in logged
        )

    def encoded(self, rows: np.ndarray) -> pa.Table:
        """As shard columns. A built sequence holds its newest events, from any split."""
        return self._encoder.encode(self.frame(rows))

    def titles(self) -> pl.Series | None:
        """Of each item's row, if the log has titles."""
        if (titles := read_titles(self._encoder.folder)) is None:
            return None
        schema, lacking = self._encoder.schema, len(self) - len(titles)
        [name] = schema.named("title")
        columns = {self.key: self.values, name: titles.extend_constant(None, lacking)}
        return join_side_files(columns, schema, [name])[name]

    @cached_property
    def _rows(self) -> ValueTable:
        return ValueTable(self.values)

    @cached_property
    def _logged(self) -> pl.DataFrame:
        keys, file = self.values.to_frame(), catalogue_file(self._encoder.folder, self._tower)
        if not (logged_features(self._encoder.schema, self._tower, set()) or file.exists()):
            return keys
        return keys.join(pl.DataFrame(read_table(file)), self.key, "left", maintain_order="left")


def catalogue_file(encoding: Location, tower: Tower) -> Location:
    return encoding / CATALOGUE_FOLDER / f"{tower}.parquet"


def logged_features(schema: Schema, tower: Tower, in_log: set[str]) -> list[str]:
    """The canonical columns of a tower that the log gives, the key aside."""
    elsewhere = (schema.joined - in_log) | schema.built | {*schema.named(tower)}
    names = [
        name
        for name, side in schema.towers.items()
        if side == tower and (schema.columns[name].source or name) not in elsewhere
    ]
    return names + [f"{n}/weights" for n in names if schema.columns[n].pooling == "weighted"]
