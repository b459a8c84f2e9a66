"""Categorical values as canonical text, so that `260`, `260.0` and a typed 260 are one value."""

import re
from typing import NamedTuple

import polars as pl
import pyarrow as pa

_WHOLE = r"^(-?(?:0|[1-9][0-9]*))\.0+$"
_POWER = r"^-?([1-9](\.\d+)?|0\.0+)[eE]\+(0?\d|1[0-4])$"  # R writes 100000 as 1e+05
_BOOLEANS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}
_UNTIDY = r"^$|^\s|\s$|\.0+$|[eE]\+|^(?:True|TRUE|False|FALSE)$|[^\x00-\x7f]"
_SIGNS_OF_UNTIDY = (b".", b"+", b"T", b"F", b'"', b" ", b"\t", b"\r")


class Converted(NamedTuple):
    values: pl.Series
    unreadable: pl.Series | None = None  # marks the cells that are not what was expected
    expected: str = ""

    @property
    def any_unreadable(self) -> bool:
        return self.unreadable is not None and self.unreadable.any()


def is_tidy(text: bytes, separator: bytes) -> bool:
    """Whether no cell in this text can need rewriting. Searches in steps that stay in the cache."""
    signs, step = [sign for sign in _SIGNS_OF_UNTIDY if sign != separator], 1 << 18
    found = (text.find(sign, i, i + step) >= 0 for i in range(0, len(text), step) for sign in signs)
    return text.isascii() and not any(found)


def are_canonical(texts: list[str]) -> bool:
    """Whether `as_text` is sure to leave these as they are. None of them is empty."""
    joined = ",".join(texts)
    if joined.isprintable() and is_tidy(joined.encode(), b","):
        return True
    return not any(map(re.compile(_UNTIDY).search, texts))


def from_arrow(cells: pa.Array | pa.ChunkedArray) -> pl.Series:
    """Polars takes neither 256-bit decimals nor zones such as `+05:30`."""
    if pa.types.is_decimal256(cells.type):
        cells = cells.cast(pa.string())
    elif re.fullmatch(r"[-+]\d\d:(?!00)\d\d", getattr(cells.type, "tz", None) or ""):
        cells = cells.cast(pa.timestamp(cells.type.unit, "UTC"))
    return pl.Series(cells)


def as_text(cells: pl.Series) -> pl.Series:
    """Trimmed, with null for missing. Ids such as `00123` and `1e5` stay as they are."""
    if cells.dtype.is_integer():
        return cells.cast(pl.String)
    if cells.dtype.is_float():
        if cells.dtype == pl.Float16:  # which `floor` leaves as it is
            cells = cells.cast(pl.Float32)
        whole = cells.cast(pl.Int128, strict=False).cast(pl.String)
        text = whole.zip_with((cells == cells.floor()) & whole.is_not_null(), cells.cast(pl.String))
        return text.set(cells.is_nan().fill_null(False), None)
    if cells.dtype == pl.Datetime:
        return cells.dt.to_string("%F %T%.f")
    text = cells.cast(pl.String)
    untidy = text.str.contains(_UNTIDY).arg_true()
    if untidy.is_empty():
        return text
    return text.clone().scatter(untidy, _tidied(text.gather(untidy)))


def _tidied(text: pl.Series) -> pl.Series:
    text = text.str.normalize("NFC").str.replace_all("\xa0", " ", literal=True).str.strip_chars()
    if (is_power := text.str.contains(_POWER)).any():
        text = as_text(text.cast(pl.Float64, strict=False)).zip_with(is_power, text)
    return text.str.replace(_WHOLE, "$1").replace(_BOOLEANS | {"": None})
