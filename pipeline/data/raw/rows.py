"""Reads a piece's own columns, and sets its malformed rows apart."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, chain

import numpy as np
import polars as pl
import pyarrow as pa

from crossfield.pipeline.config.schema import Schema
from crossfield.pipeline.data.raw.blocks import Block, find_long_line, line_number
from crossfield.pipeline.data.raw.convert import Converter
from crossfield.pipeline.data.raw.delimited import find_totals, parse_regular, sift
from crossfield.pipeline.data.raw.form import Form, about
from crossfield.pipeline.data.raw.json_lines import parse_json
from crossfield.pipeline.data.raw.limits import LONG_LINE
from crossfield.pipeline.data.raw.numbers import EITHER
from crossfield.pipeline.data.raw.parts import Batch, Part, parquet_parts, text_parts
from crossfield.pipeline.data.raw.pieces import Piece
from crossfield.pipeline.data.raw.sifted import Sifted
from crossfield.pipeline.data.raw.sparse import parse_sparse
from crossfield.pipeline.data.raw.values import from_arrow, is_tidy
from crossfield.pipeline.errors import UserError

_TOTALS = "it is a row of totals. Remove it"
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


Parsed = tuple[Rows, Iterator[Rejected] | None]  # None if every row is sound


def read_rows(piece: Piece, schema: Schema, on_rejected: OnRejected | None) -> Iterator[Rows]:
    """Without `on_rejected`, the first malformed row is an error."""
    if piece.form.container == "parquet":
        parsed = _parse_lots(parquet_parts(piece), partial(_parquet_rows, schema))
    else:
        parse = partial(_text_rows, schema, on_rejected is not None)
        parsed = _parse_lots(text_parts(piece, schema.encoding), parse)
    for rows, rejected in parsed:
        if rejected is not None:
            if on_rejected is None:
                first = next(rejected)
                raise UserError(f"{first.where}: {first.cause}.")
            on_rejected([*rejected])
        if rows.count:
            yield rows


def _parse_lots[P](lots: Iterator[list[P]], parse: Callable[[list[P]], Parsed]) -> Iterator[Parsed]:
    """A fault can be placed only in a part that is parsed alone, so a faulty lot is halved."""
    for lot in lots:
        try:
            parsed = parse(lot)
        except UserError:
            if len(lot) == 1:
                raise
        else:
            if parsed[1] is None or len(lot) == 1:
                yield parsed
                continue
        yield from _parse_lots(iter([lot[: len(lot) // 2], lot[len(lot) // 2 :]]), parse)


def _parquet_rows(schema: Schema, lot: list[Part[Batch]]) -> Parsed:
    piece, batches = lot[0].piece, [part.content.cells for part in lot]
    table, counts = pa.Table.from_batches(batches).combine_chunks(), [*map(len, batches)]
    columns = {place: from_arrow(table[place]) for place in table.column_names}
    # There are no columns where folders' names give them all.
    frame = pl.DataFrame(columns or None, height=sum(counts))
    converter = Converter(schema, piece.need_label, schema.decimal)
    rows, faults = _convert(lot, counts, frame, converter)
    first = lot[0].content.before + 1
    rejected = (
        Rejected(f"{piece.file}, row {first + row}", cause, str(frame.row(row)))
        for row, cause in sorted(faults.items())
    )
    return rows, rejected if faults else None


def _text_rows(schema: Schema, skipping: bool, lot: list[Part[Block]]) -> Parsed:
    piece, block, form = lot[0].piece, lot[0].content, lot[0].piece.form
    texts = [part.content.text for part in lot]
    if (offset := find_long_line(text := b"".join(texts))) is not None:
        line = (block.line or line_number(piece, block.offset)) + text.count(b"\n", 0, offset)
        raise UserError(f"{piece.file}, line {line}: {LONG_LINE}.")
    totals = []
    for number, part in enumerate(lot if form.syntax == "delimited" else ()):
        if part.content.is_last and (offset := find_totals(texts[number], form)):
            totals.append(_place_totals(part, offset, skipping))
            texts[number] = texts[number][:offset]
    text, decimal = form.dialect.squeezed(b"".join(texts) if totals else text), form.decimal
    if decimal is None and form.dialect.separator == b";" and re.search(rb"\.\d{3}\b", text):
        decimal = EITHER
    numeric = _numeric_places(piece, schema) if decimal in (None, "point") else set()
    with about(piece.file):
        frame, sifted = _parse(text, form, numeric, schema)
    counts = [len(frame)]
    if form.constants and len(lot) > 1:
        ends = np.cumsum([len(form.dialect.rows(text)) for text in texts])
        counts = np.diff(np.searchsorted(sifted.kept, ends) if sifted else ends, prepend=0).tolist()
    tidy = not form.constants and not form.keys and is_tidy(text, form.dialect.separator)
    rows, faults = _convert(lot, counts, frame, Converter(schema, piece.need_label, decimal, tidy))
    if not (faults or totals or (sifted and sifted.faults)):
        return rows, None
    sifted = sifted or Sifted(form.dialect.rows(text), [*range(len(frame))])
    sifted.faults |= {sifted.kept[row]: cause for row, cause in faults.items()}
    return rows, chain(_place(piece, block, sifted, skipping), *totals)


def _parse(
    text: bytes, form: Form, numeric: set[int], schema: Schema
) -> tuple[pl.DataFrame, Sifted | None]:
    if form.syntax == "json":
        return parse_json(text, form.keys, schema.encoding)
    if form.syntax != "delimited":
        return parse_sparse(text, form, schema)
    regular = parse_regular(text, form, numeric)
    return sift(text, form, numeric, schema) if regular is None else (regular, None)


def _numeric_places(piece: Piece, schema: Schema) -> set[int]:
    """The columns that the CSV parser may read as numbers at once."""
    labels = [name for name in schema.named("label") if schema.columns[name].positive is None]
    numeric = {*labels, *schema.named("dense", "weight")}
    places = piece.form.places
    return {*places.values()} - {place for name, place in places.items() if name not in numeric}


def _convert[Content](
    lot: list[Part[Content]], counts: Sequence[int], frame: pl.DataFrame, converter: Converter
) -> tuple[Rows, dict[int, str]]:
    """`counts` are the rows that each part has in the frame."""
    piece, forms = lot[0].piece, [part.piece.form for part in lot]
    owners = np.repeat(np.arange(len(counts)), counts if piece.form.constants else 0)
    raw = {
        name: pl.Series([form.constants[name] for form in forms], dtype=pl.String).gather(owners)
        for name in piece.form.constants
    }
    raw |= {name: frame[str(place)] for name, place in piece.form.places.items()}
    with about(piece.file):
        columns, faults = converter.convert(raw)
    if faults:
        sound = pl.repeat(True, len(frame), eager=True).scatter([*faults], False)
        columns, raw = ({n: c.filter(sound) for n, c in part.items()} for part in (columns, raw))
    return Rows(columns, raw, len(frame) - len(faults)), faults


def _place_totals(part: Part[Block], offset: int, skipping: bool) -> Iterator[Rejected]:
    block = part.content
    line = block.line and block.line + block.text.count(b"\n", 0, offset)
    sifted = Sifted([block.text[offset:].rstrip()], faults={0: _TOTALS})
    last = replace(block, offset=block.offset + offset, line=line)
    return _place(part.piece, last, sifted, skipping)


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
