"""A click model on a log of positives alone: each row is set against items its user never took."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from crossfield.models.base import Model
from crossfield.pipeline.data.batch import Batch
from crossfield.pipeline.data.chance import uniform
from crossfield.pipeline.data.manifest import SPLITS
from crossfield.pipeline.data.user_item.catalogue import Catalogue
from crossfield.pipeline.data.user_item.unseen import Unseen
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.tasks.base import Epochs, Forward, Rows, TaskContext, Training
from crossfield.pipeline.tasks.click import ClickTask
from crossfield.pipeline.tasks.metrics.evaluation import Evaluation
from crossfield.pipeline.tasks.user_item import LogTask


class PositivesTask(LogTask, ClickTask):
    """A row of a batch is a positive together with its negatives."""

    reads, needs_labels = ("train.negatives", "train.loss"), False

    def __init__(self, model: Model, context: TaskContext) -> None:
        super().__init__(model, context)
        assert model.features.user and model.features.item
        self._user, self._item = model.features.user, model.features.item
        try:  # or a negative would keep the positive's item features, and give itself away
            model.features.require_towers()
        except ValueError as error:
            raise UserError(f"The log has only positives, so to draw negatives {error}") from error
        self.refuse_histories_of_items()

    def epochs(self, source: Training) -> Epochs:
        # Held-out items can be drawn: sparing them would tell the model which they are.
        positives, unseen = super().epochs(source), Unseen(self.taken(self.trained_pairs(source)))

        def batches(epoch: int, first_step: int) -> Iterator[Batch]:
            chance = 1 + source.seed, epoch
            for batch in positives.batches(epoch, first_step):
                yield self._with_negatives(batch, unseen, source.stage.negatives, *chance)

        return Epochs(positives.rows, batches)

    def evaluate(self, rows: Rows, forward: Forward, thorough: bool) -> Evaluation:
        """Every run faces the same negatives."""
        unseen, chance = Unseen(self.interactions.seen()), (0, SPLITS.index(rows.split))

        def batches(size: int) -> Iterator[Batch]:
            return (self._with_negatives(batch, unseen, 1, *chance) for batch in rows.batches(size))

        found = super().evaluate(replace(rows, batches=batches), forward, thorough)
        found.details["note"] = f"Each {rows.split} row is set against one sampled negative."
        return replace(found, rows=found.rows // 2)

    @cached_property
    def _catalogue(self) -> Batch:
        items = Catalogue(self.encoder, "item")
        return Batch.from_arrow(items.encoded(np.arange(self._item.size)), self.model.features)

    def _with_negatives(
        self, batch: Batch, unseen: Unseen, count: int, seed: int, stream: int
    ) -> Batch:
        """The positives get their features from the catalogue too, so that both look alike."""
        features = self.model.features
        rows, slots = np.divmod(np.arange(len(batch) * (1 + count)), 1 + count)
        users, items = (
            batch.bags[field.name].ids.numpy()[rows] for field in (self._user, self._item)
        )
        pairs = (users.astype(np.uint64) << 32 | items.astype(np.uint64)) * (1 + count)
        negatives = unseen.drawn(users, uniform(pairs + slots.astype(np.uint64), seed, stream))
        own = batch.take(torch.from_numpy(rows))
        drawn = self._catalogue.take(torch.from_numpy(np.where(slots, negatives, items)))
        of_item = torch.tensor(
            [name in features.of_item for name in features.dense], dtype=torch.bool
        )
        weights = torch.from_numpy((slots == 0) | (unseen.counts[users] > 0)) / (1 + count)
        return replace(
            own,
            bags=own.bags | {n: bag for n, bag in drawn.bags.items() if n in features.of_item},
            gaps=own.gaps | {n: gaps for n, gaps in drawn.gaps.items() if n in features.of_item},
            dense=torch.where(of_item, drawn.dense, own.dense),
            labels={features.target.name: torch.from_numpy(slots == 0).float()},
            weights=weights if batch.weights is None else weights * batch.weights[rows],
            groups=None if batch.groups is None else batch.groups[rows],
            global_rows=batch.global_rows,
        )
