"""Numbers and labels, from text as people write it."""

import re
from collections.abc import Iterable

import polars as pl

from crossfield.pipeline.config.schema import Column
from crossfield.pipeline.data.raw.values import Converted, as_text

MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", r"\n", "?", "-"]
YES = ["1", "+1", "true", "t", "yes", "y", "click", "clicked", "positive"]
NO = ["0", "-1", "false", "f", "no", "n", "no click", "not clicked", "negative"]

_MARKS = {"point": ".", "comma": ","}
# A number with this decimal mark, and perhaps its thousands set apart.
_WRITTEN = {
    name: rf"^[-+]?([1-9]\d{{0,2}}([{other}'’\s]\d{{3}})+|\d*)([{mark}]\d*)?([eE][-+]?\d+)?$"
    for (name, mark), other in zip(_MARKS.items(), ",.", strict=True)
}
_FITS = {name: re.compile(pattern).match for name, pattern in _WRITTEN.items()}
UNCLEAR = {name: rf"^[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$" for name, mark in _MARKS.items()}
EITHER = "either"  # neither mark is the likelier, so `1.234` is as unclear as `1,234`
LARGEST = 3.4e38  # of float32, in which models compute


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that some cells prove and none contradicts. `1,234` proves nothing."""
    marked = {cell for cell in cells if "." in cell or "," in cell}
    readings = ([mark for mark, fits in _FITS.items() if fits(cell)] for cell in marked)
    proven = {marks[0] for marks in readings if len(marks) == 1}
    return proven.pop() if len(proven) == 1 else None


def to_numbers(cells: pl.Series, decimal: str | None) -> Converted:
    """Float64, with null for missing. `decimal` is point, comma, `EITHER` or None."""
    if cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null):
        numbers, unreadable = cells.cast(pl.Float64), None
    else:
        cells = cells.cast(pl.String)
        numbers, unreadable = _parse(cells, decimal)
    expected = "a number"
    if unreadable is not None and cells.filter(unreadable).str.contains(r"\d[.,]\d").any():
        expected += " with one clear reading. Correct it, or set data.decimal to point or comma"
    huge = (numbers >= LARGEST) | (numbers <= -LARGEST)  # in Polars, NaN is the largest of all
    if huge.any():
        numbers = numbers.fill_nan(None)
        huge = (huge & numbers.is_not_null()).fill_null(False)
        unreadable = huge if unreadable is None else huge | unreadable
    return Converted(numbers, unreadable, expected)


def to_amounts(cells: pl.Series, decimal: str | None) -> Converted:
    numbers, unreadable, _ = to_numbers(cells, decimal)
    negative = (numbers < 0).fill_null(False)
    unreadable = negative if unreadable is None else negative | unreadable
    return Converted(numbers, unreadable, "a number of 0 or more")


def to_labels(cells: pl.Series, column: Column, decimal: str | None) -> Converted:
    if column.kind != "click" or column.threshold is not None:
        labels, unreadable, expected = (
            to_amounts(cells, decimal) if column.amount else to_numbers(cells, decimal)
        )
        if column.threshold is not None:
            labels = labels >= column.threshold
        return Converted(labels.cast(pl.Float32), unreadable, expected)
    if column.positive is not None:
        positive = label_words(pl.Series([column.positive]))[0]
        return Converted((label_words(cells) == positive).cast(pl.Float32))
    if cells.dtype.is_numeric():
        numbers = cells.cast(pl.Float32).fill_nan(None)
        labels, known = numbers == 1, (numbers == 0) | (numbers.abs() == 1)
    else:
        words = label_words(cells).str.replace(r"^([-+]?[01]),0+$", "$1")
        words = words.set(words.is_in(MISSING).fill_null(False), None)
        labels, known = words.is_in(YES), words.is_in(YES + NO)
    expected = (
        "a label: 0/1, ±1 or yes/no. "
        "For others, set its `threshold`, `positive`, `amount` or `rating`"
    )
    return Converted(labels.cast(pl.Float32), ~known, expected)


def label_words(cells: pl.Series) -> pl.Series:
    """UCI's test files end each row, and so its label, with a full stop."""
    return as_text(cells).str.to_lowercase().str.strip_suffix(".")


def _parse(cells: pl.Series, decimal: str | None) -> tuple[pl.Series, pl.Series | None]:
    numbers = cells.cast(pl.Float64, strict=False)
    if decimal in (None, "point") and numbers.null_count() == cells.null_count():
        return numbers, None
    text = pl.first().str.strip_chars().str.replace("−", "-", literal=True)
    point, comma = (
        pl.when(text.str.contains(_WRITTEN[name]))
        .then(text.str.replace_all(rf"[^\deE+\-{mark}]", "").str.replace(",", "."))
        .cast(pl.Float64, strict=False)
        for name, mark in _MARKS.items()
    )
    number: pl.Expr
    if decimal in _MARKS:
        number = point if decimal == "point" else comma
    else:
        unclear = "|".join(UNCLEAR.values()) if decimal == EITHER else UNCLEAR["comma"]
        number = pl.when(~text.str.contains(unclear)).then(pl.coalesce(point, comma))
    bad = number.is_null() & ~text.str.to_lowercase().is_in(MISSING)
    frame = cells.to_frame().lazy().select(number=number, bad=bad.fill_null(False)).collect()
    return frame["number"], frame["bad"]
