"""Rows from all over a table whose columns are not known yet."""

import re
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import polars as pl

from crossfield.pipeline.config.data import DataSettings
from crossfield.pipeline.config.schema import Column
from crossfield.pipeline.data.draft.log import names_key
from crossfield.pipeline.data.raw.files import find_files
from crossfield.pipeline.data.raw.form import about, open_parquet, partition_values
from crossfield.pipeline.data.raw.head import (
    SEPARATORS,
    best_head,
    check_width,
    is_number,
    read_start,
    syntax_of,
)
from crossfield.pipeline.data.raw.json_lines import keys_in
from crossfield.pipeline.data.raw.layout import plain_name
from crossfield.pipeline.data.raw.pieces import plan_pieces
from crossfield.pipeline.data.raw.reader import read_piece
from crossfield.pipeline.data.raw.side import without_side_files
from crossfield.pipeline.data.raw.streams import container_of
from crossfield.pipeline.errors import UserError, suggestion
from crossfield.pipeline.storage import Location

_PIECES, _PIECE_BYTES = 16, 2 << 20
_ROWS = 1_000_000
_PACKING = 5  # how much smaller compression makes a log


@dataclass(frozen=True)
class Sample:
    cells: dict[str, pl.Series]  # not a frame, which takes a name such as `^a.*$` for a pattern
    rows: int
    labels: list[str]
    is_whole: bool
    all_rows: int  # roughly, unless it is whole
    files: Sequence[Location]
    repeated: list[str]  # names of several columns, which cannot be read
    has_pairs: bool  # as libFM and libffm text has: every cell but the label is `index:value ...`


def read_sample(data: DataSettings, labels: Sequence[str]) -> Sample:
    """A file without a header has `column_1`, `column_2` and so on, and a label may be a number."""
    found = without_side_files(find_files(str(data.path)), data)
    files = _spread(found)
    folders = [partition_values(file) for file in files]
    header, parsed = _columns(files[0], data, labels)
    own = {*map(plain_name, header)}
    shared = [key for key in folders[0] if all(key in others for others in folders)]
    header += [key for key in shared if plain_name(key) not in own and not parsed]
    with about(files[0]):
        labels = [_find(label, header) for label in labels]
        if parsed and labels != header[:1]:
            raise UserError("in libFM and libffm text, each row starts with its label: --label 1.")
    counts = Counter(filter(None, header))
    names = [name for name, count in counts.items() if count == 1]
    columns = dict.fromkeys(names, Column(role="ignored")) | parsed
    schema = data.model_copy(update={"columns": columns, "side_files": {}})
    try:
        pieces = plan_pieces(files, schema, _PIECE_BYTES, keep=names)
    except UserError:
        _check_alike(files, data, labels)
        raise
    frames, is_whole = [], max(len(found), len(pieces)) <= _PIECES
    on_rejected = (lambda _: None) if data.skip_malformed else None
    most = 4 if len(pieces) < 4 else 1  # frames of a piece
    for piece in _spread(pieces):
        first = [*islice(read_piece(piece, schema, on_rejected), most + 1)]
        frames += first[:most]
        is_whole &= len(first) <= most
        if sum(map(len, frames)) > _ROWS:
            is_whole = False
            break
    if not frames:
        raise UserError(f"{data.path} is empty: it has no rows.")
    table = pl.concat(frames, how="vertical_relaxed")
    if parsed:
        table = table.with_columns(pl.col(pl.List(pl.String)).list.join(" "))
    cells = {name: table[f"keep/{name}"] for name in names}
    size = sum(p.size * (1 if p.form.container == "plain" else _PACKING) for p in pieces)
    share = (table.estimated_size() + table.width * len(table)) / (size * len(found) / len(files))
    all_rows = len(table) if is_whole else int(len(table) / min(share, 1))
    repeated = [name for name in counts if counts[name] > 1]
    return Sample(cells, len(table), labels, is_whole, all_rows, files, repeated, bool(parsed))


def _columns(
    file: Location, data: DataSettings, labels: Sequence[str]
) -> tuple[list[str], dict[str, Column]]:
    """Their names and, for text of pairs, the roles without which it cannot be parsed."""
    container = container_of(file)
    if container == "parquet":
        with open_parquet(file) as parquet:
            return parquet.schema_arrow.names, {}
    text, _, _ = read_start(file, container, data.encoding)
    with about(file):
        if (syntax := syntax_of(text)) == "delimited":
            return _header(text, data, labels), {}
    text, _, _ = read_start(file, container, data.encoding, lines=sys.maxsize)
    if syntax == "json":
        return keys_in(text), {}
    parsed = {"column_1": Column(role="label", rating=True)}
    if syntax == "libffm":
        fields = max(map(int, re.findall(rb"\s(\d+):\d+:", text))) + 1
    elif len(widths := {len(line.split()) for line in text.splitlines()} - {0}) == 1:
        fields = widths.pop() - 1
    else:  # one column takes all the pairs
        fields, parsed["column_2"] = 1, Column(role="multi_hot", pooling="weighted")
    return _numbered(fields + 1), parsed


def _check_alike(files: Sequence[Location], data: DataSettings, labels: Sequence[str]) -> None:
    first, *others = (_columns(file, data, labels)[0] for file in files)
    for file, names in zip(files[1:], others, strict=True):
        if lacking := [name for name in first if name and name not in names]:
            raise UserError(
                f"{files[0]} has a column {lacking[0]}, and {file} has not. Name only the log's "
                "files, with a glob if need be. Tables of users or items are data.side_files."
            )


def _header(text: bytes, data: DataSettings, labels: Sequence[str]) -> list[str]:
    known = {plain_name(label) for label in labels if not is_number(label)}

    def is_header(cells: Sequence[str]) -> bool:
        names_keys = all(any(names_key(cell, role) for cell in cells) for role in ("user", "item"))
        return names_keys or not known.isdisjoint(map(plain_name, cells))

    head = best_head(
        text,
        [data.separator] if data.separator else SEPARATORS,
        data.quoted,
        lambda head: (head.header_row(is_header) is not None,),
    )
    if not head.rows:
        raise UserError("it is empty: it has no rows.")
    named = head.header_row(is_header)
    number = head.first_row() if named is None else named
    if data.header or (
        data.header is None and (named is not None or head.looks_like_header(number))
    ):
        return head.rows[number]
    return _numbered(max(map(len, head.rows.values())) if data.pad_short_rows else head.width)


def _numbered(width: int) -> list[str]:
    check_width(width)
    return [f"column_{i + 1}" for i in range(width)]


def _find(label: str, header: list[str]) -> str:
    spellings = [plain_name(label), f"column{label}"]
    found = [n for n in header if n == label] or [n for n in header if plain_name(n) in spellings]
    if len(found) > 1:
        raise UserError(f"two columns are named {label}. Rename one.")
    if found:
        return found[0]
    if header[:1] == ["column_1"]:
        raise UserError(
            f"found no header that names {label}. "
            f"If it has none, give --label as a number from 1 to {len(header)}."
        )
    raise UserError(f"it has no column {label}. {suggestion(label, header)}")


def _spread[T](items: Sequence[T]) -> Sequence[T]:
    """The first, the last, and some evenly between."""
    last = len(items) - 1
    return [items[i] for i in sorted({i * last // (_PIECES - 1) for i in range(_PIECES)})]
