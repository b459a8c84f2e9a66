"""Step 1: parse the input, once, into chunks of small codes and their distinct values."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import groupby
from typing import Any

import polars as pl
import pyarrow as pa

from crossfield.pipeline.config.data import DataSettings
from crossfield.pipeline.data.manifest import Split
from crossfield.pipeline.data.prepare.inputs import Inputs
from crossfield.pipeline.data.prepare.scratch import Steps, write_batches
from crossfield.pipeline.data.raw.pieces import Piece
from crossfield.pipeline.data.raw.reader import Rejected, most_rows, read_piece
from crossfield.pipeline.data.values import coded, to_arrow
from crossfield.pipeline.parallel import stop_if_abandoned
from crossfield.pipeline.storage import Location

LOT_BYTES = 8 << 20
CHUNK_CELLS = 2 << 20  # at which small frames are no longer joined


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of the input."""

    index: int
    file: Location
    source: Split  # the files that it is from; those of "train" may feed the other splits too
    first_row: int  # within the source
    rows: int
    value_bytes: int  # of its distinct values
    was_counted: bool  # whether its files are among those of the earlier data set


def stage(steps: Steps, inputs: Inputs, rejected: Location) -> tuple[list[Chunk], int]:
    """The chunks in input order, and the number of rows that were rejected."""
    data, sources = inputs.data, inputs.pieces
    lots = [
        (split, lot)
        for split, parts in sources.items()
        for _, alike in groupby(parts, lambda piece: inputs.was_counted(piece.file))
        for lot in _lots([*alike])
    ]
    sizes = [sum(piece.size for piece in lot) for _, lot in lots]
    chore = _Stager(data, steps.scratch / "chunks", rejected)
    results = steps.run("Reading", chore, [lot for _, lot in lots], sizes, "bytes")
    chunks: list[Chunk] = []
    next_row = dict.fromkeys(sources, 0)
    for (split, lot), result in zip(lots, results, strict=True):
        for name, rows, value_bytes in result["chunks"]:
            place = len(chunks), chore.folder / name, split, next_row[split]
            chunks.append(Chunk(*place, rows, value_bytes, inputs.was_counted(lot[0].file)))
            next_row[split] += rows
    return chunks, sum(result["rejected"] for result in results)


def _lots(pieces: Sequence[Piece]) -> Iterator[list[Piece]]:
    """Small files share a chore and a chunk, each of which has a fixed cost."""
    lot: list[Piece] = []
    held = 0
    for piece in pieces:
        held += piece.size
        if lot and held > LOT_BYTES:
            yield lot
            lot, held = [], piece.size
        lot.append(piece)
    if lot:
        yield lot


class _Rejects:
    """Keeps one chore's malformed rows, as JSON lines."""

    def __init__(self, folder: Location, chore: int) -> None:
        self.folder, self.chore, self.count = folder, chore, 0

    def __call__(self, rows: list[Rejected]) -> None:
        lines = "".join(json.dumps(asdict(row)) + "\n" for row in rows)
        (self.folder / f"{self.chore:06d}-{self.count:09d}.jsonl").write_bytes(lines.encode())
        self.count += len(rows)


@dataclass(frozen=True)
class _Stager:
    data: DataSettings
    folder: Location
    rejected: Location

    def __call__(self, index: int, lot: list[Piece]) -> dict[str, Any]:
        rejects, chunks = _Rejects(self.rejected, index), []
        on_rejected = rejects if self.data.skip_malformed else None
        frames = (frame for piece in lot for frame in read_piece(piece, self.data, on_rejected))
        for number, frame in enumerate(
            _joined(frames, most_rows(self.data)) if len(lot) > 1 else frames
        ):
            stop_if_abandoned()
            name = f"{index}-{number}.arrow"
            chunks.append((name, len(frame), self._write(frame, self.folder / name)))
        return {"chunks": chunks, "rejected": rejects.count}

    def _write(self, frame: pl.DataFrame, file: Location) -> int:
        data = self.data
        repeating = {*data.tallied, *data.named("dense", "group", "title")}
        columns = {
            column.name: coded(column) if column.name in repeating else to_arrow(column)
            for column in frame.drop(data.built)
        }
        write_batches(file, [columns])
        dictionaries = (flat(columns[name]).dictionary for name in data.tallied)
        return sum(dictionary.get_total_buffer_size() for dictionary in dictionaries)


def flat(column: pa.Array) -> pa.Array:
    """The values of a column that may hold lists."""
    return column.flatten() if pa.types.is_large_list(column.type) else column


def _joined(frames: Iterator[pl.DataFrame], most: int) -> Iterator[pl.DataFrame]:
    for joined in frames:
        rows = min(CHUNK_CELLS / joined.width, most / 2)
        while joined.height < rows and (more := next(frames, None)) is not None:
            joined = joined.vstack(more)
        yield joined
