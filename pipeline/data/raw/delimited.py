"""Parses a block of delimited text: in one call if it is regular, else row by row."""

import codecs
import re
from collections.abc import Collection

import numpy as np
import polars as pl

from crossfield.pipeline.config.schema import Schema
from crossfield.pipeline.data.raw.blocks import count_byte
from crossfield.pipeline.data.raw.form import Form
from crossfield.pipeline.data.raw.limits import LONG_LINE, MAX_LINE_BYTES
from crossfield.pipeline.data.raw.sifted import Sifted
from crossfield.pipeline.data.raw.streams import undecodable

_UNIT_SEPARATOR = b"\x1f"  # stands in for any separator: Polars takes only single bytes
_QUOTE = ord('"')
_TOTAL = re.compile(rb"\s*((grand )?totals?|sum):?\s*", re.IGNORECASE)


def parse_regular(text: bytes, form: Form, numeric: Collection[int]) -> pl.DataFrame | None:
    """None unless every row is sound. Columns are named by position."""
    separator, quoted = form.dialect.separator, form.dialect.has_quotes(text)
    if form.header and form.header in text:
        return None
    if len(separator) > 1:
        if quoted or _UNIT_SEPARATOR in text:
            return None
        text, separator = text.replace(separator, _UNIT_SEPARATOR), _UNIT_SEPARATOR
    separators = _count_outside_quotes(text, separator) if quoted else count_byte(text, separator)
    if separators is None:
        return None
    try:
        frame = _read(text, separator, quoted, form.width, numeric)
    except pl.exceptions.PolarsError, OSError:  # OSError: text that starts like a zlib stream
        return None
    # Polars refuses long rows but pads short ones, which leave the block with too few separators.
    if separators != len(frame) * (form.width - 1) or _has_empty_rows(frame):
        return None
    return frame


def sift(
    text: bytes, form: Form, numeric: Collection[int], schema: Schema
) -> tuple[pl.DataFrame, Sifted]:
    """Checks each row, and parses the sound ones once they are rewritten in a strict form."""
    dialect, sifted = form.dialect, Sifted(form.dialect.rows(text))
    filler = b" \t\r" + dialect.separator + b'"' * dialect.quoted
    sound = [_UNIT_SEPARATOR * (form.width - 1)]  # Polars guesses at a text's first bytes
    for number, row in enumerate(sifted.rows):
        is_header = row.removeprefix(codecs.BOM_UTF8) == form.header  # files joined end to end
        if is_header or not (row.strip(filler) or _is_all_missing(row, form)):
            continue
        if b'"' in row or _UNIT_SEPARATOR in row:
            cells = [b'"%b"' % cell.replace(b'"', b'""') for cell in dialect.cells(row)]
            strict, width = _UNIT_SEPARATOR.join(cells), len(cells)
        else:
            strict = row.replace(dialect.separator, _UNIT_SEPARATOR)
            width = strict.count(_UNIT_SEPARATOR) + 1
        padded = max(width, form.width * schema.pad_short_rows)
        if cause := _fault(row, padded, form, schema.encoding):
            sifted.faults[number] = cause
        else:
            sifted.kept.append(number)
            sound.append(strict)
    strict = b"\n".join([*sound, b""])
    return _read(strict, _UNIT_SEPARATOR, True, form.width, numeric)[1:], sifted


def find_totals(text: bytes, form: Form) -> int | None:
    """The offset of a last row that starts with a word such as Total, as no other row does."""
    start = max(len(text) - MAX_LINE_BYTES, 0)
    tail = text[start:].rstrip(b" \t\r\n" + form.dialect.separator)
    offset = tail.rfind(b"\n") + 1
    first = next(filter(None, form.dialect.cells(tail[offset:])), b"")
    is_total = offset and _TOTAL.fullmatch(first) and text.count(first) == 1
    return start + offset if is_total else None


def _is_all_missing(row: bytes, form: Form) -> bool:
    """Bare separators are a spreadsheet's empty row, but in a bare log they are a row to score."""
    bare = not form.header and not form.has_label
    return bare and row.count(form.dialect.separator) == form.width - 1 > 0


def _fault(row: bytes, width: int, form: Form, encoding: str) -> str | None:
    if len(row) > MAX_LINE_BYTES:
        return f"{LONG_LINE}. Is a quote left open?"
    if form.dialect.ends_in_quotes(row + b"\n"):
        return (
            "a quote is never closed. If quotes are plain text here, "
            "set data.quoted=false (or a side file's own quoted)"
        )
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
) -> pl.DataFrame:
    """The numeric columns come as text too if any of their cells is not a plain number."""
    try:
        return pl.read_csv(
            text,
            has_header=False,
            separator=separator.decode(),
            quote_char='"' if quoted else None,
            schema={str(i): pl.Float64 if i in numeric else pl.String for i in range(width)},
        )
    except pl.exceptions.ComputeError:
        if not numeric:
            raise
        return _read(text, separator, quoted, width, ())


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
