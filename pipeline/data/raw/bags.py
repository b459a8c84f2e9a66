"""Multi-hot and sequence cells, from separated text or from lists."""

from itertools import pairwise

import numpy as np
import polars as pl
import pyarrow as pa

from crossfield.pipeline.config.schema import Column, Schema
from crossfield.pipeline.data.raw.limits import MAX_VALUES_IN_CELL
from crossfield.pipeline.data.raw.values import Converted, as_text

_ITEM = r"""'[^']*'|"(?:[^"\\]|\\.)*"|[^,\s][^,]*"""


def to_bags(cells: pl.Series, column: Column) -> Converted:
    """Lists of text, or of (value, weight) if weighted. Null where the whole cell is missing."""
    if cells.dtype in (pl.List, pl.Array):
        lists = cells.arr.to_list() if cells.dtype == pl.Array else cells
    else:
        lists = _split(as_text(cells), column.separator)
    lengths = lists.list.len().fill_null(0)
    too_long = lengths > MAX_VALUES_IN_CELL
    if too_long.any():
        lists, lengths = lists.list.head(MAX_VALUES_IN_CELL), lengths.clip(0, MAX_VALUES_IN_CELL)
    items = lists.filter(lengths > 0).explode()
    rows = np.repeat(np.arange(len(lists)), lengths.to_numpy())
    expected = f"a list within the limit of {MAX_VALUES_IN_CELL:,} values"
    if column.pooling != "weighted":
        items = as_text(items)
        in_step = len(column.of) > 1 or bool(column.beside)  # so a missing value keeps its place
        kept = items.is_not_null() | in_step
        return Converted(_regroup(items, kept, rows, lists), too_long, expected)
    if items.dtype == pl.Struct and len(items.struct.fields) > 1:
        value, weight = items.struct.unnest().get_columns()[:2]
    else:
        items = as_text(items)
        value, weight = items.str.extract_groups(r"(?s)^(.*):\s*(.*)$").struct.unnest()
    value, weight = as_text(value), weight.cast(pl.Float32, strict=False)
    sound = value.is_not_null() & weight.is_finite().fill_null(False)
    unreadable = too_long.clone().scatter(rows[(items.is_not_null() & ~sound).to_numpy()], True)
    pairs = pl.DataFrame({"value": value, "weight": weight}).to_struct()
    expected = f"up to {MAX_VALUES_IN_CELL:,} pairs of value:weight"
    return Converted(_regroup(pairs, sound, rows, lists), unreadable, expected)


def uneven_lists(columns: dict[str, pl.Series], schema: Schema) -> dict[int, str]:
    """The fault of each row in which a sequence's lists differ in length."""
    faults = {}
    for lists in schema.sequences.values():
        for first, second in pairwise(name for name in lists.values() if name in columns):
            these, those = (columns[name].list.len().fill_null(0) for name in (first, second))
            for row in (these != those).arg_true():
                faults[row] = (
                    f"{first} lists {these[row]} values and {second} {those[row]}, "
                    "but the lists of one sequence must be equally long"
                )
    return faults


def _split(text: pl.Series, separator: str) -> pl.Series:
    """Also `['a', 'b']` and `[New York, Oslo]`, as pandas, JSON and Spark write a list."""
    if not text.str.starts_with("[").any():
        return text.str.split(separator)
    cell = pl.first()
    listed = cell.str.starts_with("[") & cell.str.ends_with("]") & ~cell.str.contains(r"\].*\[")
    inner = cell.str.strip_prefix("[").str.strip_suffix("]")
    numbers = inner.str.contains(r"^[-+\d.eE\s]*$")  # NumPy writes no commas
    found = pl.when(numbers).then(inner.str.extract_all(r"\S+"))
    items = found.otherwise(inner.str.extract_all(_ITEM)).list.eval(_unquoted(pl.element()))
    either = pl.when(listed).then(items).otherwise(cell.str.split(separator))
    return text.to_frame().select(either).to_series()


def _unquoted(item: pl.Expr) -> pl.Expr:
    escaped = pl.when(item.str.contains(r'^".*\\')).then(item).str.json_path_match("$")
    plain = item.replace("null", None).str.replace(r"""(?s)^['"](.*)['"]$""", "$1")
    return pl.coalesce(escaped, plain)


def _regroup(items: pl.Series, kept: pl.Series, rows: np.ndarray, lists: pl.Series) -> pl.Series:
    """The kept items, each in the list of its row."""
    lengths = np.bincount(rows[kept.to_numpy()], minlength=len(lists))
    offsets = np.concatenate([[0], lengths.cumsum()])
    missing = lists.is_null().to_arrow()
    return pl.Series(
        pa.LargeListArray.from_arrays(offsets, items.filter(kept).to_arrow(), mask=missing)
    )
