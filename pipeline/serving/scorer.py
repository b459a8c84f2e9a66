"""Scores rows with a trained model, on the CPU, in fp32."""

import copy
import math
from collections.abc import Iterable, Iterator
from typing import Literal

import numpy as np
import polars as pl
import pyarrow as pa
import torch
from torch import Tensor

from crossfield.models.base import Inputs
from crossfield.pipeline.config.model import build_model
from crossfield.pipeline.data.batch import Batch, example_of_each_id, model_bags
from crossfield.pipeline.data.encoder import Encoder
from crossfield.pipeline.runs import Run
from crossfield.pipeline.serving.layout import Block, Export, find_trained
from crossfield.pipeline.serving.lookup import Matrix, look_up
from crossfield.pipeline.serving.onednn import OneDnnLinear
from crossfield.pipeline.serving.weights import ExportWeights, RunWeights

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
            self.loss, self.evaluation = settings.train.loss, settings.evaluation
        else:
            weights, record = ExportWeights(source), source.record()
            self.loss, self.evaluation = record.loss, record.evaluation
        self.model.load_state_dict(weights.dense_state())
        self.model.eval().requires_grad_(False)
        self.tables = list(weights.tables(self.model))
        self.history = None
        if self.model.task == "reconstruction":
            from crossfield.pipeline.data.user_item.batches import History

            self.history = History.open(source.encoding, self.model)

    @classmethod
    def open(cls, reference: str, workdir: str = "workdir") -> Scorer:
        """From an export's folder, a run's folder, or a run's name."""
        return cls(find_trained(reference, workdir))

    @property
    def scale(self) -> Literal["logit", "squared", "rating"]:
        """What the model's outputs are."""
        if self.model.task in ("rating", "reconstruction"):
            return "rating"
        return "squared" if self.model.task == "click" and self.loss == "squared" else "logit"

    def with_tables(self, tables: Iterable[tuple[Block, Matrix]]) -> Scorer:
        twin = copy.copy(self)
        twin.tables = list(tables)
        return twin

    def inputs(self, batch: Batch) -> Inputs:
        """The plain lookup. Each table goes by its own bags, which may differ in length."""
        bags, declared = model_bags(self.model, batch), self.model.tables
        vectors = {name: look_up(name, declared[name], self.tables, bags) for name in declared}
        examples = {
            field.name: example_of_each_id(bags[field.name])
            for table in declared.values()
            for field in table.fields
            if field.pooling == "none"
        }
        return Inputs(vectors, batch.dense, examples)

    @torch.no_grad()
    def outputs(self, batch: Batch) -> Tensor:
        """The model's raw outputs, as the trainer has them."""
        inputs = self.inputs(batch)
        with OneDnnLinear():
            return self.model(inputs)

    def calibrated(self, batch: Batch) -> Tensor:
        """One output for each encoded row, as if no negative had been dropped in training."""
        if self.history:
            examples, order = self.history.examples(batch)
            return self.outputs(examples)[order]
        outputs, rate = self.outputs(batch), self.encoder.encoding.negative_rate
        return outputs + math.log(rate) if self.scale == "logit" else outputs

    def scores(self, batch: Batch) -> Tensor:
        """A probability, a rating, or after a squared loss an estimate between -1 and 1."""
        outputs = self.calibrated(batch)
        if self.scale == "rating":
            return outputs
        return outputs.sigmoid() if self.scale == "logit" else outputs.clamp(-1, 1)

    def batches(self, encoded: pa.Table) -> Iterator[Batch]:
        for start in range(0, encoded.num_rows, BATCH_ROWS):
            yield Batch.from_arrow(encoded.slice(start, BATCH_ROWS), self.model.features)

    def score_encoded(self, encoded: pa.Table) -> np.ndarray:
        return torch.cat([torch.empty(0), *map(self.scores, self.batches(encoded))]).numpy()

    def score(self, frame: pl.DataFrame) -> np.ndarray:
        """One score for each canonical row."""
        return self.score_encoded(self.encoder.encode(frame))
