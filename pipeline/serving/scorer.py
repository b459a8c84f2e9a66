"""Scores rows with a trained model, on the CPU, in fp32."""

import copy
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa
import torch
from torch import Tensor

from crossfield.models.base import Inputs, Outputs, Read, named_outputs
from crossfield.pipeline.config.model import build_model
from crossfield.pipeline.config.train import Goal
from crossfield.pipeline.data.batch import Batch, bare_inputs, model_bags
from crossfield.pipeline.data.encoder import Encoder
from crossfield.pipeline.onednn import OneDnnLinear
from crossfield.pipeline.runs import Run
from crossfield.pipeline.serving.layout import Block, Export, find_trained
from crossfield.pipeline.serving.lookup import Matrix, look_up
from crossfield.pipeline.serving.weights import ExportWeights, RunWeights
from crossfield.pipeline.tasks.base import TaskContext
from crossfield.pipeline.tasks.registry import task_of

BATCH_ROWS = 2048  # small enough for a deep model's activations to stay in cache


class Scorer:
    """Safe to share between threads."""

    def __init__(self, source: Run | Export, encoder: Encoder | None = None) -> None:
        self.source = source
        self.encoder = encoder or Encoder.open(source.encoding)
        self.model = build_model(source.model_choice(), self.encoder.encoding.features())
        weights: RunWeights | ExportWeights
        if isinstance(source, Run):
            weights, settings = RunWeights(source), source.record().settings
            goal: Goal = settings.train
            evaluation = settings.evaluation
        else:
            weights, record = ExportWeights(source), source.record()
            goal, evaluation = record.goal, record.evaluation
        self.model.load_state_dict(weights.dense_state())
        self.model.eval().requires_grad_(False)
        self.tables = list(weights.tables(self.model))
        context = TaskContext(self.encoder.encoding, source.encoding, goal, evaluation)
        self.task = task_of(self.model, context)

    @classmethod
    def open(cls, reference: str, workdir: str = "workdir") -> Scorer:
        """From an export's folder, a run's folder, or a run's name."""
        return cls(find_trained(reference, workdir))

    def with_tables(self, tables: Iterable[tuple[Block, Matrix]]) -> Scorer:
        twin = copy.copy(self)
        twin.tables = list(tables)
        return twin

    def inputs(self, batch: Batch) -> Inputs:
        """The plain lookup. Each table goes by its own bags, which may differ in length."""
        bags = model_bags(self.model, batch)
        vectors: dict[Read, Tensor] = {}
        for name in self.model.tables:
            vectors |= look_up(name, self.model, self.tables, bags, batch.dense)
        return replace(bare_inputs(self.model, batch, bags), vectors=vectors)

    @torch.no_grad()
    def outputs(self, batch: Batch) -> Outputs:
        """The model's raw outputs, as the trainer has them."""
        inputs = self.inputs(batch)
        with OneDnnLinear():
            return named_outputs(self.model, inputs)

    def scores(self, batch: Batch) -> dict[str, Tensor]:
        """By target, one for each encoded row, on the scale that the task gives it."""
        return self.task.scores(self.task.outputs(batch, self.outputs))

    def batches(self, encoded: pa.Table, size: int = BATCH_ROWS) -> Iterator[Batch]:
        for start in range(0, encoded.num_rows, size):
            yield Batch.from_arrow(encoded.slice(start, size), self.model.features)

    def score_encoded(self, encoded: pa.Table) -> dict[str, np.ndarray]:
        parts = list(map(self.scores, self.batches(encoded)))
        return {
            target: torch.cat([torch.empty(0), *(part[target] for part in parts)]).numpy()
            for target in self.task.objectives
        }

    def score(self, frame: pl.DataFrame) -> np.ndarray | dict[str, np.ndarray]:
        """One score for each canonical row; of several targets, such an array for each."""
        scores = self.score_encoded(self.encoder.encode(frame))
        return scores if len(scores) > 1 else scores.popitem()[1]
