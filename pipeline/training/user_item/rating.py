"""Predicting ratings: from one pair at a time, or from all of an example's ratings."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from crossfield.models.features import Bag
from crossfield.pipeline.data.batch import Batch
from crossfield.pipeline.data.loader import Loader
from crossfield.pipeline.data.manifest import Split
from crossfield.pipeline.data.user_item.batches import History, reconstruction_batch
from crossfield.pipeline.data.user_item.interactions import Pairs
from crossfield.pipeline.training.metrics.rating import error_sums, rating_metrics
from crossfield.pipeline.training.task import Evaluation, Scorer, TaskContext
from crossfield.pipeline.training.user_item.shares import refuse_row_weights, steps, summed

EVALUATION_ROWS = 1 << 15


class RatingTask:
    """A row is one rating."""

    monitor: str | None = "rmse"
    higher_is_better = False

    def __init__(self, context: TaskContext) -> None:
        self.context = context
        self.rows_per_epoch = context.dataset.rows("train")

    def batches(self, epoch: int, first_step: int) -> Iterator[Batch]:
        size, seed = self.context.stage.batch_size, self.context.seed
        return self._loader("train").shuffled(size, seed, epoch, first_step)

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return ((outputs - labels) / self.context.model.features.ratings.spread).square()

    def evaluate(self, split: Split, score: Scorer, thorough: bool) -> Evaluation:
        totals = torch.zeros(3, dtype=torch.float64)
        for batch in self._loader(split).in_order(EVALUATION_ROWS):
            totals += error_sums(self._predict(batch, score), batch)
        metrics = rating_metrics(*summed(self.context, totals))
        new = int((~Pairs.read(self.context.dataset, split).known).sum()) if thorough else 0
        note = f"The {split} ratings include {new:,} whose user or item is unseen in training."
        return Evaluation(metrics, {"note": note} if new else {})

    def _predict(self, pairs: Batch, score: Scorer) -> Tensor:
        return score(pairs)

    def _loader(self, split: Split) -> Loader:
        return Loader(self.context.dataset, split, self.context.rank, self.context.workers)


class ReconstructionTask(RatingTask):
    """A row is all the training ratings of one item, or one user: both input and target."""

    def __init__(self, context: TaskContext) -> None:
        super().__init__(context)
        refuse_row_weights(context)
        self._history = History.open(context.dataset.folder / "encoding", context.model)
        self._examples = self._history.lengths.nonzero().flatten()
        self.rows_per_epoch = len(self._examples)

    def batches(self, epoch: int, first_step: int) -> Iterator[Batch]:
        order = np.random.default_rng((self.context.seed, epoch)).permutation(self.rows_per_epoch)
        for step, mine in steps(self.context, self.rows_per_epoch, first_step):
            rated = self._history.rated(self._examples[order[step.start : step.stop][mine]])
            batch = reconstruction_batch(rated, Bag(rated.ids, rated.lengths))
            yield replace(batch, labels=rated.weights, global_rows=len(step))

    def _predict(self, pairs: Batch, score: Scorer) -> Tensor:
        examples, order = self._history.examples(pairs)
        return score(examples)[order]
