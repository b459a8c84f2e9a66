"""A piece's stored content, in parts of bounded size that are known to be of the planned file."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby

import pyarrow as pa

from crossfield.pipeline.data.raw.blocks import BLOCK_BYTES, Block, read_blocks
from crossfield.pipeline.data.raw.form import open_parquet
from crossfield.pipeline.data.raw.pieces import Piece
from crossfield.pipeline.data.raw.stamps import blaming_changes

_PARQUET_CELLS = 5 << 20  # in one part


@dataclass(frozen=True)
class Batch:
    """Rows of a Parquet file. Columns are named by position."""

    cells: pa.RecordBatch
    before: int  # rows in the file


@dataclass(frozen=True)
class Part[Content]:
    piece: Piece
    content: Content


def text_parts(piece: Piece, encoding: str) -> Iterator[list[Part[Block]]]:
    """Those in one list can be joined end to end."""
    for lot in _lots(piece, lambda member: read_blocks(member, encoding), lambda b: len(b.text)):
        if len(lot) > 1 and any(piece.form.dialect.ends_in_quotes(p.content.text) for p in lot):
            yield from ([part] for part in lot)
        else:
            yield lot


def parquet_parts(piece: Piece) -> Iterator[list[Part[Batch]]]:
    """Those in one list have the same types."""
    for lot in _lots(piece, _read_batches, lambda batch: batch.cells.get_total_buffer_size()):
        yield from ([*same] for _, same in groupby(lot, lambda part: part.content.cells.schema))


def _lots[Content](
    piece: Piece, read: Callable[[Piece], Iterator[Content]], size: Callable[[Content], int]
) -> Iterator[list[Part[Content]]]:
    lot, held = [], 0
    for member in (piece, *piece.followers):
        with blaming_changes(member.stamp):
            for content in read(member):
                member.stamp.check()
                lot.append(Part(member, content))
                held += size(content)
                if held >= BLOCK_BYTES // 2 or not piece.followers:
                    yield lot
                    lot, held = [], 0
        member.stamp.check()  # a file that was cut short just ends early
    if lot:
        yield lot


def _read_batches(piece: Piece) -> Iterator[Batch]:
    with open_parquet(piece.file) as parquet:
        piece.stamp.check()  # before the plan's places are trusted
        stored = parquet.schema_arrow.names
        names = {stored[place]: str(place) for place in piece.form.places.values()}
        before = sum(parquet.metadata.row_group(i).num_rows for i in range(piece.start))
        groups, size = range(piece.start, piece.stop or 0), _PARQUET_CELLS // max(len(names), 10)
        for batch in parquet.iter_batches(size, groups, [*names], use_threads=False):
            yield Batch(
                batch.select([*names]).rename_columns([*names.values()]) if names else batch, before
            )
            before += len(batch)
