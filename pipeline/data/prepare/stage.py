"""Step 1: parse the input, once, into chunks of small codes and their distinct values."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.config.data import DataSettings
from pipeline.data.manifest import Split
from pipeline.data.prepare.scratch import Steps, write_batches
from pipeline.data.raw.pieces import Piece
from pipeline.data.raw.reader import Rejected, read_piece
from pipeline.data.values import coded, to_arrow
from pipeline.storage import Location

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
    splits = [split for split, parts in sources.items() for _ in parts]
    parts = [part for of_split in sources.values() for part in of_split]
    sizes = [part.info().size if isinstance(part, Location) else part.size for part in parts]
    task = _Stager(data, steps.scratch / "chunks", rejected)
    results = steps.run("Reading", task, parts, sizes, "bytes")
    chunks, next_row = [], dict.fromkeys(sources, 0)
    for split, result in zip(splits, results, strict=True):
        for name, rows, value_bytes in result["chunks"]:
            chunks.append(Chunk(task.folder / name, split, next_row[split], rows, value_bytes))
            next_row[split] += rows
    return chunks, sum(result["rejected"] for result in results)


class Rejects:
    """Keeps one piece's malformed rows, as JSON lines."""

    def __init__(self, folder: Location, piece: int) -> None:
        self.folder, self.piece, self.count = folder, piece, 0

    def __call__(self, rows: list[Rejected]) -> None:
        lines = "".join(json.dumps(asdict(row)) + "\n" for row in rows)
        (self.folder / f"{self.piece:06d}-{self.count:09d}.jsonl").write_bytes(lines.encode())
        self.count += len(rows)


@dataclass(frozen=True)
class _Stager:
    data: DataSettings
    folder: Location
    rejected: Location

    def __call__(self, index: int, source: Source) -> dict[str, Any]:
        rejects, chunks = Rejects(self.rejected, index), []
        if isinstance(source, Location):
            frames = _canonical_frames(source)
        else:
            frames = read_piece(source, self.data, rejects if self.data.skip_malformed else None)
        for number, frame in enumerate(frames):
            name = f"{index}-{number}.arrow"
            chunks.append((name, len(frame), self._write(frame, self.folder / name)))
        return {"chunks": chunks, "rejected": rejects.count}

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


def _canonical_frames(file: Location) -> Iterator[pl.DataFrame]:
    with file.open_read() as stream:
        yield from map(pl.DataFrame, pq.ParquetFile(stream).iter_batches(LOG_CHUNK_ROWS))
