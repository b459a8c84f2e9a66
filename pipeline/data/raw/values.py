"""Categorical values as canonical text, so that `260`, `260.0` and a typed 260 are one value."""

from typing import NamedTuple

import polars as pl

_WHOLE = r"^(-?(?:0|[1-9][0-9]*))\.0+$"
_BOOLEANS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}
_UNTIDY = r"^$|^\s|\s$|\.0+$|^(?:True|TRUE|False|FALSE)$"


class Converted(NamedTuple):
    values: pl.Series
    unreadable: pl.Series | None = None  # marks the cells that are not what was expected
    expected: str = ""

    @property
    def any_unreadable(self) -> bool:
        return self.unreadable is not None and self.unreadable.any()


def is_tidy(text: bytes, separator: bytes) -> bool:
    """Whether no cell in this text can need rewriting. Each test is one quick pass."""
    return text.isascii() and not any(byte in text for byte in b'. TF"\t' if byte not in separator)


def as_text(cells: pl.Series) -> pl.Series:
    """Trimmed, with null for missing. Ids such as `00123` and `1e5` stay as they are."""
    if cells.dtype.is_integer():
        return cells.cast(pl.String)
    if cells.dtype.is_float():
        whole = cells.cast(pl.Int128, strict=False).cast(pl.String)
        text = whole.zip_with((cells == cells.floor()) & whole.is_not_null(), cells.cast(pl.String))
        return text.set(cells.is_nan().fill_null(False), None)
    if cells.dtype == pl.Datetime:
        return cells.dt.to_string("%F %T%.f")
    text = cells.cast(pl.String)
    untidy = text.str.contains(_UNTIDY).arg_true()
    if untidy.is_empty():
        return text
    tidied = pl.first().str.strip_chars().str.replace(_WHOLE, "$1").replace(_BOOLEANS | {"": None})
    return text.clone().scatter(untidy, text.gather(untidy).to_frame().select(tidied).to_series())
