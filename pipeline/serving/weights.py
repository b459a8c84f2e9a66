"""The two places that a trained model is read from: a run's best checkpoint, and an export."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from safetensors import SafetensorError
from safetensors.torch import load, load_file
from torch import Tensor

from crossfield.models.base import Model
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.runs import Run
from crossfield.pipeline.serving.layout import DENSE_FILE, Block, Export, block_file
from crossfield.pipeline.serving.lookup import Matrix, plan_blocks
from crossfield.pipeline.storage import Location

CHUNK_NUMBERS = 1 << 24  # of a table, read from a checkpoint at a time


class RunWeights:
    def __init__(self, run: Run) -> None:
        from crossfield.pipeline.checkpoints.store import best_checkpoint

        self.checkpoint = best_checkpoint(run.trained())

    def dense_state(self) -> dict[str, Tensor]:
        return self.checkpoint.dense_state()

    def chunks(self, block: Block) -> Iterator[Tensor]:
        """The block's rows in order, a bounded number at a time."""
        step = math.ceil(CHUNK_NUMBERS / block.width)
        vocabularies = list(block.sizes())
        for start in range(0, block.rows, step):
            yield self.checkpoint.read_stacked(
                block.table, vocabularies, range(start, start + step)
            )

    def tables(self, model: Model) -> Iterator[tuple[Block, Matrix]]:
        for block in plan_blocks(model.tables):
            vectors, filled = torch.empty(block.rows, block.width), 0
            for chunk in self.chunks(block):
                vectors[filled : filled + len(chunk)] = chunk
                filled += len(chunk)
            yield block, {"vectors": vectors}


@dataclass
class ExportWeights:
    export: Export

    def dense_state(self) -> dict[str, Tensor]:
        return _read(self.export.folder / DENSE_FILE)

    def tables(self, model: Model) -> Iterator[tuple[Block, Matrix]]:
        for block in self.export.record().blocks:
            yield block, _read(self.export.folder / block_file(block))


def _read(file: Location) -> dict[str, Tensor]:
    """Local files are mapped, so that only the rows that are looked up take memory."""
    try:
        return load_file(file.uri) if file.is_local else load(file.read_bytes())
    except (SafetensorError, FileNotFoundError) as error:
        raise UserError(f"{file} is missing or damaged. Export the run again.") from error
