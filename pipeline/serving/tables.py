"""Raw rows held in memory, as a canonical frame."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
import pyarrow as pa

from crossfield.pipeline.config.schema import Column, Schema
from crossfield.pipeline.data.raw.canonical import canonical_frame
from crossfield.pipeline.data.raw.layout import Wanted
from crossfield.pipeline.data.raw.limits import MAX_COLUMNS
from crossfield.pipeline.data.raw.values import as_text, from_arrow
from crossfield.pipeline.errors import UserError

if TYPE_CHECKING:
    import pandas as pd


def is_table(value: Any) -> bool:
    return isinstance(value, pa.Table | pa.RecordBatch | pl.DataFrame) or hasattr(value, "iterrows")


def read_table(table: Any, schema: Schema) -> pl.DataFrame:
    """From a table or a list of dicts. Columns that the model does not use are not read."""
    if isinstance(table, list) and all(isinstance(row, Mapping) for row in table):
        return read_rows(table, schema) if table else blank_row(schema).clear()
    places = find_columns(_header(table), schema).items()
    columns = {name: _column(table, place, name, schema.columns[name]) for name, place in places}
    return to_frame(columns, schema)


def read_rows(rows: Sequence[Mapping[str, Any]], schema: Schema) -> pl.DataFrame:
    return read_keyed(rows, find_keys(set().union(*rows), schema), schema)


def find_keys(given: Iterable[str], schema: Schema) -> dict[str, str]:
    """By column, the key that rows have it under."""
    # Numbered fields are found by position, so 2 must come before 10.
    keys = sorted(given, key=lambda key: (len(str(key)), str(key)))
    if len(keys) > MAX_COLUMNS:
        raise UserError(f"rows have over {MAX_COLUMNS:,} different fields.")
    return {name: keys[place] for name, place in find_columns(list(map(str, keys)), schema).items()}


def read_keyed(
    rows: Sequence[Mapping[str, Any]], keys: dict[str, str], schema: Schema
) -> pl.DataFrame:
    """An absent field is refused, since it may be a misspelt one."""
    columns = {}
    for name, key in keys.items():
        optional = schema.columns[name].optional or name in schema.joined
        try:
            cells = [row.get(key) for row in rows] if optional else [row[key] for row in rows]
        except KeyError:
            number = next(number for number, row in enumerate(rows, 1) if key not in row)
            raise UserError(f"Row {number} lacks {key}. Give null for a missing value.") from None
        columns[name] = series_of(key, cells, schema.columns[name])
    return to_frame(columns, schema) if columns else blank_row(schema)[[0] * len(rows)]


def canonical_ids(values: Iterable[object], schema: Schema, name: str) -> pl.Series:
    """As the log's ids were read, so that 7.0 is 7."""
    cells = series_of(name, list(values), schema.columns[name])
    if cells.dtype.is_nested():
        raise UserError(f"A value of {name} is text or a number, not a list.")
    return as_text(cells).alias(name)


def as_polars(table: Any) -> pl.DataFrame:
    """All its columns, whatever their roles will be."""
    header = _header(table)
    if twice := [name for name, count in Counter(header).items() if count > 1]:
        raise UserError(f"The table has several columns named {twice[0]}.")
    any_role = Column(role="categorical")
    return pl.DataFrame({name: _column(table, i, name, any_role) for i, name in enumerate(header)})


def _header(table: Any) -> list[str]:
    if not is_table(table):
        raise UserError(f"Expected a pandas, Polars or Arrow table, not a {type(table).__name__}.")
    is_arrow = isinstance(table, pa.Table | pa.RecordBatch)
    return list(map(str, table.column_names if is_arrow else table.columns))


def _column(table: Any, place: int, name: str, column: Column) -> pl.Series:
    if isinstance(table, pa.Table | pa.RecordBatch):
        return from_arrow(table.column(place))
    if isinstance(table, pl.DataFrame):
        return table.to_series(place)
    return _from_pandas(name, table.iloc[:, place], column)


def blank_row(schema: Schema) -> pl.DataFrame:
    """Scoring it loads every vocabulary."""
    cells = {name: pl.Series([None], dtype=pl.String) for name in Wanted(schema, False).inputs}
    return to_frame(cells, schema)


def to_frame(columns: dict[str, pl.Series], schema: Schema) -> pl.DataFrame:
    """From the raw columns, under the schema's names."""
    for name in schema.named("dense") if schema.decimal else ():
        if name in columns and columns[name].dtype in (pl.String, pl.Categorical, pl.Enum):
            columns[name] = _without_marks(columns[name].cast(pl.String), schema.decimal)
    return canonical_frame(pl.DataFrame(columns), schema, need_label=False)


def find_columns(header: Sequence[str], schema: Schema) -> dict[str, int]:
    """The place of each column that scoring reads, under the schema's name."""
    wanted = Wanted(schema, need_label=False)
    places = wanted.by_header(header)
    if lacking := wanted.lacking(places):
        raise UserError(f"The rows lack {', '.join(lacking)}. Give null for a missing value.")
    return {name: places[name] for name in wanted.inputs if name in places}


def series_of(name: str, cells: list[Any], column: Column) -> pl.Series:
    """Python values of one type keep it. Mixed ones become text, as they would be in a file."""
    kinds = set(map(type, cells)) - {type(None)}
    try:
        if kinds <= {str}:
            return pl.Series(cells, dtype=pl.String)
        if kinds & {list, tuple, set, frozenset, np.ndarray}:
            return pl.Series(list(map(_texts, cells)), dtype=pl.List(pl.String))
        if len(kinds) == 1 and dict not in kinds:
            with contextlib.suppress(TypeError, OverflowError):  # a very long integer
                typed = pl.Series(cells, dtype=pl.Int64 if int in kinds else None)
                if typed.dtype != pl.Object:
                    return typed
        text = _number_text if column.role == "dense" else _text
        return pl.Series(list(map(text, cells)), dtype=pl.String)
    except UnicodeError as error:
        raise UserError(f"{name} is not valid Unicode.") from error
    except TypeError as error:
        raise UserError(f"{name} {error}.") from error


def _from_pandas(name: str, cells: pd.Series, column: Column) -> pl.Series:
    if cells.dtype != object:
        with contextlib.suppress(pa.ArrowException):  # sparse, or categories of mixed types
            return from_arrow(pa.array(cells))
    return series_of(name, cells.astype(object).where(cells.notna(), None).tolist(), column)


def _without_marks(text: pl.Series, decimal: str | None) -> pl.Series:
    """`1.234` and `1,234` as the training files meant them. Other numbers have one reading."""
    fraction, thousands = ",." if decimal == "comma" else ".,"
    for mark, power in ((fraction, "e-3"), (thousands, "")):
        unclear = rf"^\s*([-+−]?[1-9]\d{{0,2}})[{mark}](\d{{3}})\s*$"
        text = text.str.replace(unclear, "${1}${2}" + power)
    return text


def _number_text(cell: Any) -> str | None:
    """With an exponent, so that the number 1.234 cannot pass for thousands."""
    return f"{cell:.16e}" if isinstance(cell, float | bool | np.floating) else _text(cell)


def _texts(cell: Any) -> list[str | None] | None:
    if isinstance(cell, str | int | float | dict):
        raise TypeError("is a list in some rows and not in others")
    return None if cell is None else list(map(_text, cell))


def _text(cell: Any) -> str | None:
    if isinstance(cell, dict | list):
        raise TypeError("must be text, a number, null or a list of these")
    return None if cell is None or cell != cell else str(cell)
