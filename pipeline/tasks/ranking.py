"""Ranking from implicit feedback: every training pair is a positive, among sampled negatives."""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch

from crossfield.models.base import Model
from crossfield.pipeline.data.batch import Batch
from crossfield.pipeline.data.user_item.unseen import Unseen
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.tasks.base import Epochs, Forward, Rows, TaskContext, Training
from crossfield.pipeline.tasks.held_out import HeldOut
from crossfield.pipeline.tasks.metrics.evaluation import Evaluation
from crossfield.pipeline.tasks.objectives import Logistic
from crossfield.pipeline.tasks.user_item import UserItemTask, pair_batch


class CatalogueTask(UserItemTask):
    """Is measured by where each held-out item ranks."""

    reads: ClassVar[tuple[str, ...]] = ("evaluation.top_k", "evaluation.candidates")
    needs_labels, predicts, higher_is_better = False, "rankings", True

    def __init__(self, model: Model, context: TaskContext) -> None:
        super().__init__(model, context)
        self.refuse_row_weights()
        self._target = model.features.target.name
        self.objectives = {self._target: Logistic(context.encoding.negative_rate)}
        self.monitor = f"ndcg_at_{context.evaluation.top_k}"
        self._last: tuple[Rows, HeldOut] | None = None

    def check_new_run(self) -> None:
        target = self.context.encoding.targets[0]
        if target.kind == "click" and target.lowest < target.highest:
            raise UserError(
                f"This model takes every row as a positive, but some have {target.name}=0. "
                f"Leave those rows out, or set data.columns.{target.name}=ignored."
            )

    def evaluate(self, rows: Rows, forward: Forward, thorough: bool) -> Evaluation:
        if not (self._last and self._last[0] is rows):
            self._last = rows, HeldOut(rows, self.model, self.interactions, self.context.evaluation)
        held_out = self._last[1]
        metrics = self._metrics(held_out, rows, forward)
        if thorough and rows.dataset:
            popularity = torch.from_numpy(self.interactions.popularity()).float()[:, None]
            baseline = held_out.metrics_of_vectors(torch.ones(held_out.own_rows, 1), popularity)
            metrics |= {f"popularity_{name}": value for name, value in baseline.items()}
        return Evaluation(metrics, {"note": held_out.note}, held_out.rows)

    def _metrics(self, held_out: HeldOut, rows: Rows, forward: Forward) -> dict[str, float]:
        raise NotImplementedError


class RankingTask(CatalogueTask):
    reads = ("train.negatives", *CatalogueTask.reads)

    def epochs(self, source: Training) -> Epochs:
        """The positives in a fresh order, each followed by its fresh negatives."""
        _, stage, seed, share, _ = source
        all_users, all_items = (pairs := self.trained_pairs(source)).tocoo().coords
        # Held-out items can be drawn: sparing them would tell the model which they are.
        unseen, rows = Unseen(self.taken(pairs)), len(all_users) * (1 + stage.negatives)

        def batches(epoch: int, first_step: int) -> Iterator[Batch]:
            order = np.random.default_rng((seed, epoch)).permutation(len(all_users))
            for step, mine in share.steps(rows, stage.batch_size, first_step):
                draws = np.random.default_rng((seed, epoch, 1, step.start)).random(len(step))
                places, slots = np.divmod(
                    np.arange(step.start, step.stop)[mine], 1 + stage.negatives
                )
                users, items = all_users[order[places]], all_items[order[places]]
                choices, positive = unseen.counts[users], slots == 0
                items = np.where(positive, items, unseen.drawn(users, draws[mine]))
                kept = positive | (choices > 0)  # a user who has seen everything has no negatives
                batch = pair_batch(self.model.features, users[kept], items[kept])
                labels = {self._target: torch.from_numpy(positive[kept]).float()}
                yield replace(batch, labels=labels, global_rows=len(step))

        return Epochs(rows, batches)

    def _metrics(self, held_out: HeldOut, rows: Rows, forward: Forward) -> dict[str, float]:
        features = self.model.features
        return held_out.metrics(
            lambda *pairs: forward(pair_batch(features, *pairs))[self._target].numpy()
        )
