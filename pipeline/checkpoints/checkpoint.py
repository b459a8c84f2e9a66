"""One checkpoint: its tensors, and a record that is written last and makes it whole."""

import zlib
from collections.abc import Generator, Iterable, Sequence
from functools import cached_property, partial

import torch
import torch.distributed as dist
from pydantic import BaseModel, ValidationError
from torch import Tensor

from crossfield.pipeline.checkpoints import version_1
from crossfield.pipeline.checkpoints.index import INDEX, INDEX_JSON, Index
from crossfield.pipeline.checkpoints.reading import checking, filling
from crossfield.pipeline.checkpoints.regions import Region, table_key
from crossfield.pipeline.checkpoints.together import on_first_rank, together
from crossfield.pipeline.checkpoints.writing import write_regions
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.storage import Location
from crossfield.pipeline.versioned import Versioned, read_versioned, write_versioned

RECORD = "checkpoint.json"
DENSE = "dense/"


class Progress(BaseModel):
    """Where a stage stands. The step also fixes the data position and every random draw."""

    step: int = 0
    rate_scale: float = 1.0  # what plateaus have left of the learning rates
    best_step: int | None = None
    best_metrics: dict[str, float] = {}  # empty beside a `best_step` that has yet to be measured
    best_constant: dict[str, float] = {}  # as in `Evaluation`
    best_loss_ratio: float | None = None
    start_metrics: dict[str, dict[str, float]] = {}  # by split, of the model that it started from
    notes: list[str] = []
    validations_without_gain: int = 0
    timed_rows: int = 0
    timed_seconds: float = 0.0
    waited_seconds: float = 0.0  # of those, for the loader


class CheckpointRecord(Versioned):
    progress: Progress
    checksums: dict[str, int]  # CRC-32 by file


class Checkpoint:
    def __init__(self, folder: Location) -> None:
        self.folder = folder

    def save(self, regions: Iterable[Region], progress: Progress) -> None:
        """Every rank calls this, with the regions that it holds."""
        index, checksums = write_regions(self.folder, regions)

        def complete() -> None:
            content = INDEX_JSON.dump_json(index)
            (self.folder / INDEX).write_bytes(content)
            checksums[INDEX] = zlib.crc32(content)
            record = CheckpointRecord(progress=progress, checksums=checksums)
            write_versioned(record, self.folder / RECORD)

        on_first_rank(complete)

    @cached_property
    def record(self) -> CheckpointRecord:
        return read_versioned(CheckpointRecord, self.folder / RECORD)

    def verify(self, shared: bool = False) -> None:
        """Check the files. If `shared`, every rank calls this, and checks some of them."""
        if shared:
            together(self._checking(dist.get_rank(), dist.get_world_size()))
        else:
            list(self._checking(0, 1))

    def shape(self, key: str) -> tuple[int, ...] | None:
        return self._index[key].shape if key in self._index else None

    def read_into(self, regions: Iterable[Region]) -> None:
        """Every rank calls this. A table's rows beyond those saved are left as they are."""
        together(self._filling(list(regions)))

    def read_all(self, prefix: str) -> dict[str, Tensor]:
        """The whole tensors whose keys start with `prefix`, by the rest of their keys."""
        tensors = {
            key: torch.empty(saved.shape, dtype=saved.torch_dtype)
            for key, saved in self._index.items()
            if key.startswith(prefix)
        }
        list(self._filling([Region.whole(key, tensor) for key, tensor in tensors.items()]))
        return {key.removeprefix(prefix): tensor for key, tensor in tensors.items()}

    def dense_state(self) -> dict[str, Tensor]:
        return self.read_all(DENSE)

    def read_table(self, table: str, vocabulary: str, rows: range | None = None) -> Tensor:
        return self.read_stacked(table, [vocabulary], rows)

    def read_stacked(
        self, table: str, vocabularies: Sequence[str], rows: range | None = None
    ) -> Tensor:
        """Rows of these vocabularies' tables, as if they lay one below the other."""
        shapes = {
            key: self._index[key].shape for key in map(partial(table_key, table), vocabularies)
        }
        total = sum(shape[0] for shape in shapes.values())
        rows = range(total) if rows is None else range(rows.start, min(rows.stop, total))
        weight = torch.empty(len(rows), next(iter(shapes.values()))[1])
        regions, first_row = [], 0
        for key, shape in shapes.items():
            regions.append(Region(key, shape, (rows.start - first_row, 0), weight))
            first_row += shape[0]
        list(self._filling(regions))
        return weight

    def _checking(self, rank: int, workers: int) -> Generator[None]:
        yield from checking(self.folder, sorted(self.record.checksums.items())[rank::workers])

    def _filling(self, regions: list[Region]) -> Generator[None]:
        for region in regions:
            saved = self.shape(region.key)
            if saved is None or saved[1:] != region.shape[1:] or saved > region.shape:
                found = "nothing" if saved is None else f"the shape {list(saved)}"
                raise UserError(
                    f"The model or its optimizer does not match {self.folder}: it needs "
                    f"{region.key} of shape {list(region.shape)}, and the checkpoint has {found}."
                )
        yield from filling(self.folder, self._index, regions)

    @cached_property
    def _index(self) -> Index:
        if version_1.METADATA in self.record.checksums:
            return version_1.read_index(self.folder)
        try:
            return INDEX_JSON.validate_json((self.folder / INDEX).read_bytes())
        except ValidationError as error:
            raise UserError(f"{self.folder / INDEX} is damaged.") from error
