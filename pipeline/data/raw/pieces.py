"""Cuts large files, and gathers small ones, into pieces that any worker can read alone."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import pairwise

from crossfield.pipeline.config.schema import Schema
from crossfield.pipeline.data.raw.form import Form, find_form, open_parquet
from crossfield.pipeline.data.raw.layout import Wanted
from crossfield.pipeline.data.raw.stamps import Stamp, blaming_changes
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.storage import Location

_GATHERED_BYTES = 8 << 20


@dataclass(frozen=True)
class Piece:
    """Row groups of a Parquet file, the rows that end in a range of bytes, or a whole stream."""

    stamp: Stamp
    form: Form
    need_label: bool
    size: int  # stored bytes, with those of its followers
    start: int = 0
    stop: int | None = None  # None for a stream, which cannot be entered midway
    followers: tuple[Piece, ...] = ()  # the next small files, which are parsed with it

    @property
    def file(self) -> Location:
        return self.stamp.file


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

    def cut(file: Location) -> list[Piece]:
        with blaming_changes(stamp := Stamp.of(file)):
            pieces = [*_cut(stamp, wanted, piece_bytes)]
        if not pieces:  # which no reader will check
            stamp.check()
        return pieces

    with ThreadPoolExecutor(max_workers=16) as pool:  # for object stores, which answer slowly
        by_file = map(cut, files) if all(f.is_local for f in files) else pool.map(cut, files)
        pieces = [piece for pieces in by_file for piece in pieces]
    if files and not pieces:
        raise UserError(f"{files[0]} is empty: it has no rows.")
    for name in pieces[0].form.unseen if pieces else ():
        if all(name in piece.form.unseen for piece in pieces):
            raise UserError(f"{files[0]}: it has no column {name}: none of its first rows has it.")
    return [
        replace(first, size=first.size + sum(piece.size for piece in rest), followers=tuple(rest))
        for first, *rest in _gathered(pieces, min(piece_bytes, _GATHERED_BYTES))
    ]


def _cut(stamp: Stamp, wanted: Wanted, piece_bytes: int) -> Iterator[Piece]:
    if (form := find_form(stamp.file, wanted)) is None:
        return
    whole = Piece(stamp, form, wanted.need_label, stamp.size)
    if form.container == "parquet":
        yield from _row_groups(whole, piece_bytes)
    elif form.container != "plain" or wanted.schema.encoding != "utf-8" or form.cr_only:
        yield whole
    elif (length := stamp.size - form.start) > 0:
        count = -(-length // piece_bytes)
        for start, stop in pairwise(form.start + length * i // count for i in range(count + 1)):
            yield replace(whole, size=stop - start, start=start, stop=stop)


def _row_groups(whole: Piece, piece_bytes: int) -> Iterator[Piece]:
    with open_parquet(whole.file) as parquet:
        groups = [parquet.metadata.row_group(i) for i in range(parquet.num_row_groups)]
    total, start, held = sum(group.total_byte_size for group in groups), 0, 0
    for stop, group in enumerate(groups, 1):
        held += group.total_byte_size
        if held >= piece_bytes or stop == len(groups):
            yield replace(whole, size=whole.size * held // max(total, 1), start=start, stop=stop)
            start, held = stop, 0


def _gathered(pieces: Iterable[Piece], limit: int) -> Iterator[list[Piece]]:
    """Parsing has a fixed cost, which neighbours of one form can share."""
    lot: list[Piece] = []
    held = 0
    for piece in pieces:
        held += piece.stamp.size
        if lot and (held > limit or not _are_alike(lot[-1], piece)):
            yield lot
            lot, held = [], piece.stamp.size
        lot.append(piece)
    if lot:
        yield lot


def _are_alike(one: Piece, other: Piece) -> bool:
    same_folders = one.form.constants.keys() == other.form.constants.keys()
    return one.form == other.form and same_folders and one.file != other.file
