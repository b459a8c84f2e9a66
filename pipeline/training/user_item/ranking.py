"""Ranking from implicit feedback: every training pair is a positive, among sampled negatives."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from crossfield.pipeline.data.batch import Batch
from crossfield.pipeline.data.manifest import Split
from crossfield.pipeline.data.user_item.batches import pair_batch
from crossfield.pipeline.data.user_item.interactions import Interactions
from crossfield.pipeline.data.user_item.unseen import Unseen
from crossfield.pipeline.training.objectives import logistic
from crossfield.pipeline.training.task import Evaluation, Scorer, TaskContext
from crossfield.pipeline.training.user_item.held_out import HeldOut
from crossfield.pipeline.training.user_item.shares import refuse_row_weights, steps


class RankingTask:
    """An epoch is the positives in a fresh order, each followed by its fresh negatives."""

    higher_is_better = True

    def __init__(self, context: TaskContext) -> None:
        refuse_row_weights(context)
        self.context = context
        self.monitor: str | None = f"ndcg_at_{context.evaluation.top_k}"
        self._interactions = Interactions.read(context.dataset.folder / "encoding")
        self._users, self._items = self._interactions.ratings.tocoo().coords
        # Held-out items can be drawn: sparing them would tell the model which they are.
        self._unseen = Unseen(self._interactions.ratings)
        self._held_out: dict[Split, HeldOut] = {}
        self.rows_per_epoch = len(self._users) * (1 + context.stage.negatives)

    def batches(self, epoch: int, first_step: int) -> Iterator[Batch]:
        context = self.context
        order = np.random.default_rng((context.seed, epoch)).permutation(len(self._users))
        for step, mine in steps(context, self.rows_per_epoch, first_step):
            draws = np.random.default_rng((context.seed, epoch, 1, step.start)).random(len(step))
            places, slots = np.divmod(
                np.arange(step.start, step.stop)[mine], 1 + context.stage.negatives
            )
            users, items = self._users[order[places]], self._items[order[places]]
            choices, positive = self._unseen.counts[users], slots == 0
            negatives = self._unseen.items(users, (draws[mine] * choices).astype(np.int64))
            items = np.where(positive, items, negatives)
            kept = positive | (choices > 0)  # a user who has seen everything has no negatives
            batch = pair_batch(context.model.features, users[kept], items[kept])
            labels = torch.from_numpy(positive[kept]).float()
            yield replace(batch, labels=labels, global_rows=len(step))

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return logistic(outputs, labels)

    def evaluate(self, split: Split, score: Scorer, thorough: bool) -> Evaluation:
        if split not in self._held_out:
            self._held_out[split] = HeldOut(self.context, self._interactions, split)
        held_out, features = self._held_out[split], self.context.model.features
        metrics = held_out.metrics(lambda *pairs: score(pair_batch(features, *pairs)).numpy())
        if thorough:
            popularity = self._interactions.popularity()
            baseline = held_out.metrics(lambda _, items: popularity[items])
            metrics |= {f"popularity_{name}": value for name, value in baseline.items()}
        return Evaluation(metrics, {"note": held_out.note})
