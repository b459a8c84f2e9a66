"""Turns raw columns, already under the schema's names, into canonical ones."""

from collections import defaultdict
from dataclasses import dataclass

import polars as pl

from crossfield.pipeline.config.schema import Column, Schema
from crossfield.pipeline.data.raw.bags import to_bags, uneven_lists
from crossfield.pipeline.data.raw.numbers import to_amounts, to_labels, to_numbers
from crossfield.pipeline.data.raw.times import to_part, to_times
from crossfield.pipeline.data.raw.values import Converted, as_text
from crossfield.pipeline.data.raw.vectors import to_vectors
from crossfield.pipeline.errors import UserError

_TEXT_ROLES = ("categorical", "user", "item", "group", "title", "ignored")


@dataclass(frozen=True)
class Converter:
    schema: Schema
    need_label: bool
    decimal: str | None = None
    tidy: bool = False  # the text is known to be canonical already

    def convert(self, raw: dict[str, pl.Series]) -> tuple[dict[str, pl.Series], dict[int, str]]:
        """The canonical columns, and the first fault of each row that has any.

        Columns of one kind are joined end to end and converted at once. Joining copies nothing,
        and for a single row it turns hundreds of Polars calls into a few.
        """
        kinds: dict[object, list[str]] = defaultdict(list)
        always = self.schema.scored_on | {side.key for side in self.schema.side_files.values()}
        for name, column in self.schema.columns.items():
            is_used = name in always or (self.need_label and column.role != "ignored")
            if is_used and (cells := raw.get(column.source or name)) is not None:
                alike = column.role in ("dense", "categorical") and column.source is None
                kinds[(column.role, cells.dtype, *column.missing) if alike else name].append(name)
        columns: dict[str, pl.Series] = {}
        faults: dict[int, str] = {}
        never_empty = self.schema.never_empty if self.need_label else []
        for names in kinds.values():
            column = self.schema.columns[names[0]]
            sources = [self.schema.columns[name].source or name for name in names]
            cells, rows = pl.concat([raw[name] for name in sources]), len(raw[sources[0]])
            try:
                values, unreadable, expected = self._convert(cells, column)
            except pl.exceptions.PolarsError as error:
                raise UserError(
                    f"{sources[0]} holds {cells.dtype} values, which cannot be read as "
                    f"{column.role}. Give it another role; lists are multi_hot."
                ) from error
            columns |= {name: values.slice(i * rows, rows) for i, name in enumerate(names)}
            if unreadable is not None and unreadable.any():
                bad = unreadable.arg_true()
                bad = bad.filter((bad % rows).is_first_distinct())
                for at, cell in zip(bad, cells.gather(bad), strict=True):
                    cause = f"{sources[at // rows]} is {_shown(cell)}, which is not {expected}"
                    faults.setdefault(at % rows, cause)
            if names[0] in never_empty and values.has_nulls():
                for row in values.is_null().arg_true():
                    faults.setdefault(row, f"{names[0]} is empty")
        faults = uneven_lists(columns, self.schema) | faults
        for name in columns.keys() & self.schema.named("sequence"):
            columns[name] = columns[name].list.tail(self.schema.columns[name].max_length)
        return columns, faults

    def _convert(self, cells: pl.Series, column: Column) -> Converted:
        if column.source and column.part:
            return to_part(cells, self.schema.columns[column.source].time_format, column.part)
        if column.role in _TEXT_ROLES:
            return Converted(cells if self.tidy else as_text(cells))
        if column.role in ("multi_hot", "sequence"):
            return to_bags(cells, column)
        if column.role == "vector":
            return to_vectors(cells, column.length)
        if column.role == "label":
            return to_labels(cells, column, self.decimal)
        if column.role == "time":
            return to_times(cells, column.time_format)
        if column.role == "weight":
            weights, unreadable, _ = to_amounts(cells, self.decimal)
            return Converted(weights.cast(pl.Float32), unreadable, "a weight of 0 or more")
        if column.missing:
            is_missing = as_text(cells).is_in(as_text(pl.Series(column.missing)).to_list())
            cells = cells.clone().scatter(is_missing.arg_true(), None)
        return to_numbers(cells, self.decimal)


def _shown(cell: object) -> str:
    if isinstance(cell, pl.Series):
        return f"a list of {len(cell):,}"
    text = str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
    return repr(text if len(text) <= 40 else f"{text[:40]}...")
