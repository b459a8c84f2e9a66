"""Reads raw files as canonical frames."""

from collections.abc import Iterator, Sequence

import polars as pl

from crossfield.pipeline.config.schema import Schema
from crossfield.pipeline.data.raw.blocks import BLOCK_BYTES
from crossfield.pipeline.data.raw.canonical import assemble
from crossfield.pipeline.data.raw.layout import Wanted
from crossfield.pipeline.data.raw.pieces import Piece, plan_pieces
from crossfield.pipeline.data.raw.rows import OnRejected, Rejected, read_rows
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.storage import Location

__all__ = ["Rejected", "most_rows", "read_file", "read_piece"]

FRAME_VALUES = 8 << 20


def read_piece(
    piece: Piece, schema: Schema, on_rejected: OnRejected | None = None
) -> Iterator[pl.DataFrame]:
    """Frames of bounded size, none of them empty, the same on every run.

    A malformed row is an error, unless `on_rejected` is there to take it.
    """
    wanted, most = Wanted(schema, piece.need_label), most_rows(schema)
    for rows in read_rows(piece, schema, on_rejected):
        for start in range(0, rows.count, most):
            columns, raw = (
                {name: cells.slice(start, most) for name, cells in part.items()}
                for part in (rows.columns, rows.raw)
            )
            yield assemble(columns, raw, wanted, min(most, rows.count - start))


def most_rows(schema: Schema) -> int:
    """In a frame: with sequences and vectors, a row may grow far beyond its size in the file."""
    values = sum(schema.columns[name].length or 1024 for name in schema.named("vector"))
    for name, lists in schema.sequences.items():
        values += schema.columns[name].max_length * (len(lists) + 1)
    return max(FRAME_VALUES // max(values, 1), 1)


def read_file(
    file: Location, schema: Schema, need_label: bool = True, keep: Sequence[str] = ()
) -> pl.DataFrame:
    """A whole file in memory."""
    pieces = plan_pieces([file], schema, BLOCK_BYTES, need_label, keep)
    frames = [frame for piece in pieces for frame in read_piece(piece, schema)]
    if not frames:
        raise UserError(f"{file} is empty: it has no rows.")
    return pl.concat(frames)
