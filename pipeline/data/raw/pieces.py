"""Cuts files into pieces that any worker can read alone."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise

from crossfield.pipeline.config.schema import Schema
from crossfield.pipeline.data.raw.form import Form, find_form, open_parquet
from crossfield.pipeline.data.raw.layout import Wanted
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.storage import Location


@dataclass(frozen=True)
class Piece:
    """Row groups of a Parquet file, the rows that end in a range of bytes, or a whole stream."""

    file: Location
    form: Form
    need_label: bool
    size: int  # stored bytes
    start: int = 0
    stop: int | None = None  # None for a stream, which cannot be entered midway


def plan_pieces(
    files: Sequence[Location],
    schema: Schema,
    piece_bytes: int,
    need_label: bool = True,
    keep: Sequence[str] = (),
) -> list[Piece]:
    """In input order. Reads only each file's start, and refuses one that lacks a column."""
    if not schema.columns:
        raise UserError("data.columns is empty. Use a preset, or draft it with `crossfield init`.")
    wanted = Wanted(schema, need_label, keep)
    with ThreadPoolExecutor(max_workers=16) as pool:  # object stores answer slowly
        by_file = pool.map(lambda file: [*_cut(file, wanted, piece_bytes)], files)
        pieces = [piece for pieces in by_file for piece in pieces]
    if files and not pieces:
        raise UserError(f"{files[0]} is empty: it has no rows.")
    return pieces


def _cut(file: Location, wanted: Wanted, piece_bytes: int) -> Iterator[Piece]:
    form, size = find_form(file, wanted), file.info().size
    if form is None:
        return
    if form.container == "parquet":
        yield from _row_groups(Piece(file, form, wanted.need_label, size), piece_bytes)
    elif form.container != "plain" or wanted.schema.encoding != "utf-8" or form.cr_only:
        yield Piece(file, form, wanted.need_label, size)
    elif (length := size - form.start) > 0:
        count = -(-length // piece_bytes)
        for start, stop in pairwise(form.start + length * i // count for i in range(count + 1)):
            yield Piece(file, form, wanted.need_label, stop - start, start, stop)


def _row_groups(whole: Piece, piece_bytes: int) -> Iterator[Piece]:
    with open_parquet(whole.file) as parquet:
        groups = [parquet.metadata.row_group(i) for i in range(parquet.num_row_groups)]
    total, start, held = sum(group.total_byte_size for group in groups), 0, 0
    for stop, group in enumerate(groups, 1):
        held += group.total_byte_size
        if held >= piece_bytes or stop == len(groups):
            size = whole.size * held // max(total, 1)
            yield Piece(whole.file, whole.form, whole.need_label, size, start, stop)
            start, held = stop, 0
