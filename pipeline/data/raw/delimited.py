"""Parses a block of delimited text: in one call if it is regular, else row by row."""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from pipeline.data.raw.form import Form
from pipeline.data.raw.limits import LONG_LINE, MAX_LINE_BYTES
from pipeline.data.raw.streams import undecodable

_UNIT_SEPARATOR = b"\x1f"  # stands in for a separator of several bytes, which Polars lacks
_QUOTE = ord('"')


@dataclass
class Sifted:
    """A block's rows, with the causes for which some are refused. Empty rows are in neither."""

    rows: list[bytes]
    kept: list[int] = field(default_factory=list)
    faults: dict[int, str] = field(default_factory=dict)


def parse_regular(text: bytes, form: Form, numeric: Collection[int]) -> pl.DataFrame | None:
    """None unless every row is sound. Columns are named by position."""
    separator, quoted = form.dialect.separator, form.dialect.has_quotes(text)
    if form.header and form.header in text:
        return None
    if len(separator) > 1:
        if quoted or _UNIT_SEPARATOR in text:
            return None
        text, separator = text.replace(separator, _UNIT_SEPARATOR), _UNIT_SEPARATOR
    separators = _count_outside_quotes(text, separator) if quoted else _count(text, separator)
    if separators is None:
        return None
    frame = _read(text, separator, quoted, form.width, numeric)
    if frame is None and numeric:
        frame = _read(text, separator, quoted, form.width, ())
    # Polars refuses long rows but pads short ones, which leave the block with too few separators.
    if frame is None or separators != len(frame) * (form.width - 1) or _has_empty_rows(frame):
        return None
    return frame


def sift(text: bytes, form: Form, encoding: str, pad: bool) -> tuple[pl.DataFrame, Sifted]:
    """The sound rows, as text."""
    dialect, sifted, sound = form.dialect, Sifted(form.dialect.rows(text)), []
    filler = b" \t\r" + dialect.separator + b'"' * dialect.quoted
    for number, row in enumerate(sifted.rows):
        if row == form.header or not (row.strip(filler) or _is_all_missing(row, form)):
            continue
        cells = dialect.cells(row)
        if pad:
            cells += [b""] * (form.width - len(cells))
        if cause := _fault(row, len(cells), form, encoding):
            sifted.faults[number] = cause
        else:
            sifted.kept.append(number)
            sound += cells
    table = pl.Series(sound, dtype=pl.Binary).cast(pl.String).replace("", None)
    columns = {str(i): table.gather_every(form.width, i) for i in {*form.places.values()}}
    return pl.DataFrame(columns), sifted


def _is_all_missing(row: bytes, form: Form) -> bool:
    """Bare separators are a spreadsheet's empty row, but in a bare log they are a row to score."""
    bare = not form.header and not form.has_label
    return bare and row.count(form.dialect.separator) == form.width - 1 > 0


def _fault(row: bytes, width: int, form: Form, encoding: str) -> str | None:
    if len(row) > MAX_LINE_BYTES:
        return f"{LONG_LINE}. Is a quote left open?"
    if form.dialect.has_open_quote(row):
        return "a quote is never closed. If quotes are plain text here, set data.quoted=false"
    if width < form.width:
        return (
            f"expected {form.width} columns, found {width}. "
            "If rows leave out their last empty cells, set data.pad_short_rows=true"
        )
    if width > form.width:
        return f"expected {form.width} columns, found {width}. Quote cells that hold a separator"
    try:
        row.decode()
    except UnicodeDecodeError:
        return undecodable(encoding)
    return None


def _read(
    text: bytes, separator: bytes, quoted: bool, width: int, numeric: Collection[int]
) -> pl.DataFrame | None:
    try:
        return pl.read_csv(
            text,
            has_header=False,
            separator=separator.decode(),
            quote_char='"' if quoted else None,
            schema={str(i): pl.Float64 if i in numeric else pl.String for i in range(width)},
        )
    except (pl.exceptions.PolarsError, OSError):  # OSError: text that starts like a zlib stream
        return None


def _count(text: bytes, byte: bytes) -> int:
    """Six times as fast as `bytes.count`, in steps that stay in the cache."""
    data, step = np.frombuffer(text, np.uint8), 1 << 18
    return sum(np.count_nonzero(data[i : i + step] == byte[0]) for i in range(0, len(data), step))


def _count_outside_quotes(text: bytes, separator: bytes) -> int | None:
    """None unless the quotes pair up around whole cells."""
    data = np.frombuffer(text, np.uint8)
    is_quote = data == _QUOTE
    quotes = np.flatnonzero(is_quote)
    may_touch = np.isin(np.arange(256), [*separator, *b'"\r\n'])
    neighbours = np.concatenate([data[quotes[::2] - 1], data[quotes[1::2] + 1]])
    if len(quotes) % 2 or not may_touch[neighbours].all():
        return None
    return int(np.count_nonzero((data == separator[0]) & ~np.logical_xor.accumulate(is_quote)))


def _has_empty_rows(frame: pl.DataFrame) -> bool:
    """An empty row leaves a blank in every column, so one full column rules it out."""
    suspects = None
    for column in frame:
        cells = column if suspects is None else column.gather(suspects)
        blank = cells.is_null()
        if cells.dtype == pl.String:
            blank |= cells.str.strip_chars() == ""
        suspects = blank.arg_true() if suspects is None else suspects.filter(blank)
        if suspects.is_empty():
            return False
    return True
