"""One checkpoint: its tensors, and a record that is written last and makes it whole."""

import warnings
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from pydantic import BaseModel
from torch import Tensor

from crossfield.pipeline.checkpoints.files import ArrowFiles, checksum, reader, writer
from crossfield.pipeline.checkpoints.regions import Region, RegionLoader, RegionSaver, table_key
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.ranks import from_all_ranks
from crossfield.pipeline.storage import Location
from crossfield.pipeline.versioned import Versioned, read_versioned, write_versioned

RECORD = "checkpoint.json"
DENSE = "dense/"

warnings.filterwarnings("ignore", "torch.distributed is disabled")  # each rank reads by itself


class Progress(BaseModel):
    """Where a stage stands. The step also fixes the data position and every random draw."""

    step: int = 0
    rate_scale: float = 1.0  # what plateaus have left of the learning rates
    best_step: int | None = None
    best_metrics: dict[str, float] = {}
    validations_without_gain: int = 0
    timed_rows: int = 0
    timed_seconds: float = 0.0


class CheckpointRecord(Versioned):
    progress: Progress
    checksums: dict[str, int]  # CRC-32 by file


class Checkpoint:
    def __init__(self, folder: Location) -> None:
        self.folder = folder

    def save(self, regions: Iterable[Region], progress: Progress) -> None:
        """Every rank calls this, with the regions that it holds."""
        files = ArrowFiles()
        try:
            dcp.save({}, storage_writer=writer(self.folder, files), planner=RegionSaver(regions))
        except dcp.CheckpointException as error:
            cause = next(iter(error.failures.values()))[0]
            if not isinstance(cause, OSError):
                raise cause from None
            raise UserError(f"Cannot write the checkpoint {self.folder}: {cause}") from None
        by_rank = from_all_ranks(files.checksums)
        if dist.get_rank() == 0:
            checksums = {name: crc for written in by_rank for name, crc in written.items()}
            record = CheckpointRecord(progress=progress, checksums=checksums)
            write_versioned(record, self.folder / RECORD)

    @cached_property
    def record(self) -> CheckpointRecord:
        return read_versioned(CheckpointRecord, self.folder / RECORD)

    def verify(self, rank: int = 0, workers: int = 1) -> None:
        """Check this rank's share of the files."""
        for name, crc in sorted(self.record.checksums.items())[rank::workers]:
            file = self.folder / name
            if not file.exists() or checksum(file) != crc:
                raise UserError(f"{file} is damaged.")

    def shape(self, key: str) -> tuple[int, ...] | None:
        return tuple(self._tensors[key].size) if key in self._tensors else None

    def read_into(self, regions: Iterable[Region]) -> None:
        """A table may have more rows than were saved; the others are left as they are."""
        regions = list(regions)
        for region in regions:
            saved = self.shape(region.key)
            if saved is None or saved[1:] != region.shape[1:] or saved > region.shape:
                found = "nothing" if saved is None else f"the shape {list(saved)}"
                raise UserError(
                    f"The model or its optimizer does not match {self.folder}: it needs "
                    f"{region.key} of shape {list(region.shape)}, and the checkpoint has {found}."
                )
        try:
            dcp.load(
                {}, storage_reader=reader(self.folder), planner=RegionLoader(regions), no_dist=True
            )
        except dcp.CheckpointException as error:
            raise next(iter(error.failures.values()))[0] from None

    def read_all(self, prefix: str) -> dict[str, Tensor]:
        """The whole tensors whose keys start with `prefix`, by the rest of their keys."""
        tensors = {
            key: torch.empty(saved.size, dtype=saved.properties.dtype)
            for key, saved in self._tensors.items()
            if key.startswith(prefix)
        }
        self.read_into(Region.whole(key, tensor) for key, tensor in tensors.items())
        return {key.removeprefix(prefix): tensor for key, tensor in tensors.items()}

    def dense_state(self) -> dict[str, Tensor]:
        return self.read_all(DENSE)

    def read_table(self, table: str, vocabulary: str, rows: range | None = None) -> Tensor:
        key = table_key(table, vocabulary)
        shape = tuple(self._tensors[key].size)
        rows = range(shape[0]) if rows is None else range(rows.start, min(rows.stop, shape[0]))
        weight = torch.empty(len(rows), shape[1])
        self.read_into([Region(key, shape, (rows.start, 0), weight)])
        return weight

    @cached_property
    def _tensors(self) -> dict[str, Any]:
        return reader(self.folder).read_metadata().state_dict_metadata
