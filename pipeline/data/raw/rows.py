"""Reads a piece's own columns, and sets its malformed rows apart."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate

import polars as pl

from crossfield.pipeline.config.schema import Schema
from crossfield.pipeline.data.raw.blocks import Block, find_long_line, line_number, read_blocks
from crossfield.pipeline.data.raw.convert import Converter
from crossfield.pipeline.data.raw.delimited import Sifted, parse_regular, sift
from crossfield.pipeline.data.raw.form import about, open_parquet
from crossfield.pipeline.data.raw.libfm import parse_libfm
from crossfield.pipeline.data.raw.limits import LONG_LINE
from crossfield.pipeline.data.raw.numbers import EITHER
from crossfield.pipeline.data.raw.pieces import Piece
from crossfield.pipeline.data.raw.values import from_arrow, is_tidy
from crossfield.pipeline.errors import UserError

_PARQUET_CELLS = 5 << 20  # in one frame
_COUNTED_BYTES = 256 << 20  # skipped rows further into a file are placed by byte, not by line


@dataclass(frozen=True)
class Rejected:
    where: str
    cause: str
    text: str


OnRejected = Callable[[list[Rejected]], None]


@dataclass(frozen=True)
class Rows:
    """Sound rows: their canonical columns, and their raw ones."""

    columns: dict[str, pl.Series]
    raw: dict[str, pl.Series]
    count: int


def read_rows(piece: Piece, schema: Schema, on_rejected: OnRejected | None) -> Iterator[Rows]:
    """Without `on_rejected`, the first malformed row is an error."""
    if piece.form.container == "parquet":
        parts = _parquet_rows(piece, schema)
    else:
        blocks = read_blocks(piece, schema.encoding)
        parts = (_text_rows(piece, block, schema, on_rejected is not None) for block in blocks)
    for rows, rejected in parts:
        if first := next(rejected, None):
            if on_rejected is None:
                raise UserError(f"{first.where}: {first.cause}.")
            on_rejected([first, *rejected])
        if rows.count:
            yield rows


def _parquet_rows(piece: Piece, schema: Schema) -> Iterator[tuple[Rows, Iterator[Rejected]]]:
    converter = Converter(schema, piece.need_label, schema.decimal)
    with open_parquet(piece.file) as parquet:
        names = {parquet.schema_arrow.names[i]: str(i) for i in piece.form.places.values()}
        before = sum(parquet.metadata.row_group(i).num_rows for i in range(piece.start))
        groups, size = range(piece.start, piece.stop or 0), _PARQUET_CELLS // max(len(names), 10)
        for batch in parquet.iter_batches(size, groups, [*names], use_threads=False):
            columns = {place: from_arrow(batch[name]) for name, place in names.items()}
            # There are no columns where folders' names give them all.
            frame = pl.DataFrame(columns or None, height=len(batch))
            rows, faults = _convert(piece, frame, converter)
            rejected = (
                Rejected(f"{piece.file}, row {before + row + 1}", cause, str(frame.row(row)))
                for row, cause in sorted(faults.items())
            )
            yield rows, rejected
            before += len(frame)


def _text_rows(
    piece: Piece, block: Block, schema: Schema, skipping: bool
) -> tuple[Rows, Iterator[Rejected]]:
    form, text = piece.form, block.text
    if (offset := find_long_line(text)) is not None:
        line = (block.line or line_number(piece, block.offset)) + text.count(b"\n", 0, offset)
        raise UserError(f"{piece.file}, line {line}: {LONG_LINE}.")
    decimal = form.decimal
    if decimal is None and form.dialect.separator == b";" and re.search(rb"\.\d{3}\b", text):
        decimal = EITHER
    sifted = None
    numeric = _numeric_places(piece, schema) if decimal in (None, "point") else set()
    if form.libfm:
        frame, sifted = parse_libfm(text, form, schema)
    elif (regular := parse_regular(text, form, numeric)) is not None:
        frame = regular
    else:
        frame, sifted = sift(text, form, numeric, schema)
    tidy = not form.constants and is_tidy(text, form.dialect.separator)
    rows, faults = _convert(piece, frame, Converter(schema, piece.need_label, decimal, tidy))
    if not faults and not (sifted and sifted.faults):
        return rows, iter(())
    sifted = sifted or Sifted(form.dialect.rows(text), [*range(len(frame))])
    sifted.faults |= {sifted.kept[row]: cause for row, cause in faults.items()}
    return rows, _place(piece, block, sifted, skipping)


def _numeric_places(piece: Piece, schema: Schema) -> set[int]:
    """The columns that the CSV parser may read as numbers at once."""
    labels = [name for name in schema.named("label") if schema.columns[name].positive is None]
    numeric = {*labels, *schema.named("dense", "weight")}
    places = piece.form.places
    return {*places.values()} - {place for name, place in places.items() if name not in numeric}


def _convert(
    piece: Piece, frame: pl.DataFrame, converter: Converter
) -> tuple[Rows, dict[int, str]]:
    raw = {
        name: pl.repeat(value, len(frame), dtype=pl.String, eager=True)
        for name, value in piece.form.constants.items()
    }
    raw |= {name: frame[str(place)] for name, place in piece.form.places.items()}
    with about(piece.file):
        columns, faults = converter.convert(raw)
    if faults:
        sound = pl.repeat(True, len(frame), eager=True).scatter([*faults], False)
        columns, raw = ({n: c.filter(sound) for n, c in part.items()} for part in (columns, raw))
    return Rows(columns, raw, len(frame) - len(faults)), faults


def _place(piece: Piece, block: Block, sifted: Sifted, skipping: bool) -> Iterator[Rejected]:
    """Counting the lines before every piece of a huge file would take quadratic time."""
    if block.line is None and skipping and block.offset > _COUNTED_BYTES:
        unit, steps, first = "byte", [len(row) for row in sifted.rows], block.offset
    else:
        unit, steps = "line", [row.count(b"\n") for row in sifted.rows]
        first = block.line or line_number(piece, block.offset)
    starts = [*accumulate((step + 1 for step in steps), initial=first)]
    for row, cause in sorted(sifted.faults.items()):
        text = sifted.rows[row].rstrip(b"\r").decode(errors="backslashreplace")
        yield Rejected(f"{piece.file}, {unit} {starts[row]}", cause, text)
