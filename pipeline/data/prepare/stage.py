"""Step 1: parse the input, once, into chunks of small codes and their distinct values."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from crossfield.pipeline.config.data import DataSettings
from crossfield.pipeline.data.manifest import Split
from crossfield.pipeline.data.prepare.scratch import Steps, write_batches
from crossfield.pipeline.data.raw.pieces import Piece
from crossfield.pipeline.data.raw.reader import Rejected, read_piece
from crossfield.pipeline.data.values import coded, to_arrow
from crossfield.pipeline.parallel import stop_if_abandoned
from crossfield.pipeline.storage import Location

LOT_BYTES = 8 << 20
CHUNK_CELLS = 2 << 20  # at which small frames are no longer joined
LOG_CHUNK_ROWS = 1 << 18
Source = Piece | Location  # the latter a Parquet file of canonical columns


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of the input."""

    file: Location
    source: Split  # the files that it is from; those of "train" may feed the other splits too
    first_row: int  # within the source
    rows: int
    value_bytes: int  # of its distinct values


def stage(
    steps: Steps, data: DataSettings, sources: Mapping[Split, Sequence[Source]], rejected: Location
) -> tuple[list[Chunk], int]:
    """The chunks in input order, and the number of rows that were rejected."""
    lots = [(split, lot) for split, parts in sources.items() for lot in _lots(parts)]
    sizes = [sum(map(_size, lot)) for _, lot in lots]
    chore = _Stager(data, steps.scratch / "chunks", rejected)
    results = steps.run("Reading", chore, [lot for _, lot in lots], sizes, "bytes")
    chunks, next_row = [], dict.fromkeys(sources, 0)
    for (split, _), result in zip(lots, results, strict=True):
        for name, rows, value_bytes in result["chunks"]:
            chunks.append(Chunk(chore.folder / name, split, next_row[split], rows, value_bytes))
            next_row[split] += rows
    return chunks, sum(result["rejected"] for result in results)


def _lots(sources: Sequence[Source]) -> Iterator[list[Source]]:
    """Small files share a chore and a chunk, each of which has a fixed cost."""
    lot: list[Source] = []
    held = 0
    for source in sources:
        held += (size := _size(source))
        if lot and held > LOT_BYTES:
            yield lot
            lot, held = [], size
        lot.append(source)
    if lot:
        yield lot


def _size(source: Source) -> int:
    return source.info().size if isinstance(source, Location) else source.size


class Rejects:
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

    def __call__(self, index: int, lot: list[Source]) -> dict[str, Any]:
        rejects, chunks = Rejects(self.rejected, index), []
        frames = (frame for source in lot for frame in self._read(source, rejects))
        for number, frame in enumerate(_joined(frames) if len(lot) > 1 else frames):
            stop_if_abandoned()
            name = f"{index}-{number}.arrow"
            chunks.append((name, len(frame), self._write(frame, self.folder / name)))
        return {"chunks": chunks, "rejected": rejects.count}

    def _read(self, source: Source, rejects: Rejects) -> Iterator[pl.DataFrame]:
        if isinstance(source, Piece):
            yield from read_piece(source, self.data, rejects if self.data.skip_malformed else None)
            return
        with source.open_read() as stream:
            yield from map(pl.DataFrame, pq.ParquetFile(stream).iter_batches(LOG_CHUNK_ROWS))

    def _write(self, frame: pl.DataFrame, file: Location) -> int:
        data = self.data
        repeating = {*data.fields, *data.named("dense", "group")}
        columns = {
            column.name: coded(column) if column.name in repeating else to_arrow(column)
            for column in frame
            if column.name not in data.named("title")
        }
        write_batches(file, [columns])
        dictionaries = (flat(columns[name]).dictionary for name in data.fields)
        return sum(dictionary.get_total_buffer_size() for dictionary in dictionaries)


def flat(column: pa.Array) -> pa.Array:
    """The values of a column that may hold lists."""
    return column.flatten() if pa.types.is_large_list(column.type) else column


def _joined(frames: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    for joined in frames:
        while (
            joined.height * joined.width < CHUNK_CELLS and (more := next(frames, None)) is not None
        ):
            joined = joined.vstack(more)
        yield joined
