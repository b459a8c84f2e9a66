"""Builds each row's history from the log: the events of its key that are strictly earlier."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from crossfield.pipeline.data.arrays import from_numpy, to_numpy
from crossfield.pipeline.data.checked import write_table
from crossfield.pipeline.data.encoder import Encoder
from crossfield.pipeline.data.manifest import EncodedSequence
from crossfield.pipeline.data.prepare.earlier import Earlier
from crossfield.pipeline.data.prepare.partitions import Partition, by_key, placed, slices
from crossfield.pipeline.data.prepare.scratch import Steps, read_batch, write_batches
from crossfield.pipeline.data.prepare.stage import Chunk
from crossfield.pipeline.data.sequences import History, merged, stored_events
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.storage import Location

_CARRIED = -1  # the chunk of the events that an earlier run stored


@dataclass(frozen=True)
class Built:
    """For each sequence, files that have a batch for each chunk."""

    files: list[list[Location]]

    def columns(self, chunk: Chunk) -> dict[str, pa.Array]:
        columns = {}
        for files in self.files:
            batches = [read_batch(file, chunk.index) for file in files]
            order = np.empty(chunk.rows, np.int64)
            order[np.concatenate([to_numpy(b.pop("row")) for b in batches])] = np.arange(chunk.rows)
            for name in batches[0]:
                columns[name] = pa.concat_arrays([b[name] for b in batches]).take(from_numpy(order))
        return columns


def build_histories(
    steps: Steps, chunks: list[Chunk], encoder: Encoder, earlier: Earlier | None
) -> Built:
    """Also stores each key's newest events, and lists their files in the encoding."""
    built = []
    for number, sequence in enumerate(encoder.encoding.sequences, 1):
        if not sequence.by:
            continue
        building = f"Building history {number}"
        builder = _Builder(
            encoder, sequence, len(chunks), f"histories/{number}", steps.folder(building)
        )
        carried = earlier.events(sequence) if earlier else {}
        sources: dict[Chunk | Location, int] = dict(carried.items())
        sources |= {chunk: chunk.rows for chunk in chunks}
        partitions = by_key(steps, f"Dealing history {number}", builder.read, sources)
        sequence.files = dict(steps.run(building, builder.build, partitions))
        built.append([builder.answers(partition.index) for partition in partitions])
    return Built(built)


@dataclass(frozen=True)
class _Builder:
    encoder: Encoder
    sequence: EncodedSequence
    chunks: int
    stored: str  # a folder of the encoding
    scratch: Location

    def read(self, source: Chunk | Location) -> pl.DataFrame:
        if isinstance(source, Location):
            events = stored_events(self.sequence, [source]).with_columns(counts=True)
            return placed(_CARRIED, events)
        rows = self.encoder.as_events(self.sequence, read_batch(source.file))
        if rows["time"].has_nulls():
            raise UserError(
                f"{self.sequence.name} is built by time, and some of the {source.source} files "
                "have no time column."
            )
        return placed(source.index, rows)

    def build(self, index: int, partition: Partition) -> tuple[str, int]:
        """Returns the file of the newest events, and its rows."""
        rows, is_carried = partition.rows(), pl.col("chunk") == _CARRIED
        events = rows.filter("counts")
        carried, new = (
            events.filter(side).drop("counts", "chunk", "row") for side in (is_carried, ~is_carried)
        )
        events = merged(carried, new, self.encoder.schema.joined)
        history = History(self.sequence, events, self.encoder.ids)
        keys, times, places = rows["key"], rows["time"].to_numpy(), rows["row"].to_numpy()
        answers = (
            {"row": from_numpy(places[part])} | history.before(keys[part], times[part])
            for part in slices(rows["chunk"].to_numpy(), self.chunks)
        )
        write_batches(self.answers(index), answers)
        name, newest = f"{self.stored}/part-{index:05d}.parquet", events[history.newest()]
        write_table(newest.to_arrow(), self.encoder.folder / name)
        return name, len(newest)

    def answers(self, partition: int) -> Location:
        return self.scratch / f"{partition}.arrow"
