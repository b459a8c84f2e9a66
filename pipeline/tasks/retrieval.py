"""Finding items by a dot product with a query, which is trained as a softmax over many items."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from crossfield.models.base import Outputs
from crossfield.models.retrieval.base import ITEMS, QUERIES, Retriever
from crossfield.pipeline.data.batch import Batch
from crossfield.pipeline.tasks.base import Forward, Rows, TaskContext
from crossfield.pipeline.tasks.held_out import HeldOut
from crossfield.pipeline.tasks.metrics.evaluation import Evaluation
from crossfield.pipeline.tasks.objectives import Similarity
from crossfield.pipeline.tasks.ranking import CatalogueTask

QUERIES_A_CALL, ITEMS_A_CALL = 2048, 16_384
LOG_CHANCES = "log chances"  # beside the labels: of each candidate's being in the step


class RetrievalTask(CatalogueTask):
    model: Retriever

    def __init__(self, model: Retriever, context: TaskContext) -> None:
        super().__init__(model, context)
        self.objectives = {self._target: Similarity()}

    def outputs(self, rows: Batch, forward: Forward) -> Outputs:
        vectors = forward(rows)
        return {self._target: (vectors[QUERIES] * vectors[ITEMS]).sum(1)}

    def evaluate(self, rows: Rows, forward: Forward, thorough: bool) -> Evaluation:
        if not rows.dataset:  # a file comes only once, and is read for its pairs and its queries
            batches = list(rows.batches(QUERIES_A_CALL))
            rows = replace(rows, batches=lambda _: batches)
        return super().evaluate(rows, forward, thorough)

    def _queries(self, rows: Rows, forward: Forward) -> Tensor:
        """For each of this rank's rows, from what was known before it."""
        raise NotImplementedError

    def _metrics(self, held_out: HeldOut, rows: Rows, forward: Forward) -> dict[str, float]:
        count = len(self.values(self.model.item))
        parts = np.array_split(np.arange(count), count // ITEMS_A_CALL + 1)
        items = torch.cat([forward(self.side(self.model.item, part))[ITEMS] for part in parts])
        return held_out.metrics_of_vectors(self._queries(rows, forward), items)


def chances_in_a_batch(items: np.ndarray, catalogue: int, batch_size: int) -> np.ndarray:
    """For each id: that so many of these training items hold it at least once."""
    shares = np.bincount(items, minlength=catalogue).clip(min=1) / (len(items) + 1)
    return -np.expm1(batch_size * np.log1p(-shares))
