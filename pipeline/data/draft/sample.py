"""Rows from all over a table whose columns are not known yet."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import polars as pl

from crossfield.pipeline.config.data import DataSettings
from crossfield.pipeline.config.schema import Column
from crossfield.pipeline.data.raw.files import find_files
from crossfield.pipeline.data.raw.form import about, open_parquet
from crossfield.pipeline.data.raw.head import (
    SEPARATORS,
    best_head,
    is_number,
    read_start,
    syntax_of,
)
from crossfield.pipeline.data.raw.layout import plain_name
from crossfield.pipeline.data.raw.pieces import plan_pieces
from crossfield.pipeline.data.raw.reader import read_piece
from crossfield.pipeline.data.raw.streams import container_of
from crossfield.pipeline.errors import UserError, suggestion
from crossfield.pipeline.storage import Location

_PIECES, _PIECE_BYTES = 16, 2 << 20
_ROWS = 1_000_000


@dataclass(frozen=True)
class Sample:
    cells: pl.DataFrame
    label: str
    is_whole: bool
    files: Sequence[Location]
    repeated: list[str]  # names of several columns, which cannot be read


def read_sample(data: DataSettings, label: str) -> Sample:
    """A file without a header has `column_1`, `column_2` and so on, and `label` may be a number."""
    found = find_files(str(data.path))
    files = _spread(found)
    header = _header(files[0], data, label)
    with about(files[0]):
        label = _find(label, header)
    counts = Counter(filter(None, header))
    names = [name for name, count in counts.items() if count == 1]
    schema = data.model_copy(update={"columns": dict.fromkeys(names, Column(role="ignored"))})
    pieces = plan_pieces(files, schema, _PIECE_BYTES, keep=names)
    frames, is_whole = [], max(len(found), len(pieces)) <= _PIECES
    on_rejected = (lambda _: None) if data.skip_malformed else None
    for piece in _spread(pieces):
        first = [*islice(read_piece(piece, schema, on_rejected), 2)]
        frames += first[:1]
        is_whole &= len(first) < 2
        if sum(map(len, frames)) > _ROWS:
            is_whole = False
            break
    if not frames:
        raise UserError(f"{data.path} is empty: it has no rows.")
    cells = pl.concat(frames, how="vertical_relaxed").rename({f"keep/{n}": n for n in names})
    if label == "column_3" and _is_rating_log(cells):
        cells.columns, label = ["user", "item", "rating", "timestamp"][: cells.width], "rating"
    return Sample(cells, label, is_whole, files, [n for n in counts if counts[n] > 1])


def _is_rating_log(cells: pl.DataFrame) -> bool:
    """The usual headerless form. Unnamed, its ids could not be told from amounts."""
    patterns = (r"^\d+$", r"^\d+$", r"^[\d.]+$", r"^\d{9,13}$")
    is_text = cells.width <= len(patterns) and {*cells.dtypes} == {pl.String}
    return is_text and all(c.str.contains(p).all() for c, p in zip(cells, patterns, strict=False))


def _header(file: Location, data: DataSettings, label: str) -> list[str]:
    container = container_of(file)
    if container == "parquet":
        with open_parquet(file) as parquet:
            return parquet.schema_arrow.names
    text, _, _ = read_start(file, container, data.encoding)

    def names_label(cells: Sequence[str]) -> bool:
        return not is_number(label) and plain_name(label) in map(plain_name, cells)

    with about(file):
        head = best_head(
            text,
            [data.separator] if data.separator else SEPARATORS,
            data.quoted,
            lambda head: (head.header_row(names_label) is not None,),
        )
    if not head.rows:
        raise UserError(f"{file} is empty: it has no rows.")
    if syntax_of(text) != "delimited":
        raise UserError(
            f"{file} is libFM text. List its fields in order, as the frappe preset does."
        )
    named = head.header_row(names_label)
    number = head.first_row() if named is None else named
    if data.header or (
        data.header is None and (named is not None or head.looks_like_header(number))
    ):
        return head.rows[number]
    width = max(map(len, head.rows.values())) if data.pad_short_rows else head.width
    return [f"column_{i + 1}" for i in range(width)]


def _find(label: str, header: list[str]) -> str:
    spellings = [plain_name(label), f"column{label}"]
    found = [n for n in header if n == label] or [n for n in header if plain_name(n) in spellings]
    if len(found) > 1:
        raise UserError(f"two columns are named {label}. Rename one.")
    if found:
        return found[0]
    if header[0] == "column_1":
        raise UserError(
            f"found no header that names {label}. "
            f"If it has none, give --label as a number from 1 to {len(header)}."
        )
    raise UserError(f"it has no column {label}. {suggestion(label, header)}")


def _spread[T](items: Sequence[T]) -> Sequence[T]:
    """The first, the last, and some evenly between."""
    last = len(items) - 1
    return [items[i] for i in sorted({i * last // (_PIECES - 1) for i in range(_PIECES)})]
