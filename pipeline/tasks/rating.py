"""Predicting a user's rating of an item."""

from crossfield.pipeline.data.manifest import EncodedTarget
from crossfield.pipeline.data.user_item.interactions import Pairs
from crossfield.pipeline.tasks.base import Forward, Rows
from crossfield.pipeline.tasks.click import ClickTask
from crossfield.pipeline.tasks.metrics.evaluation import Evaluation
from crossfield.pipeline.tasks.objectives import Objective, Rating
from crossfield.pipeline.tasks.user_item import UserItemTask


class RatingTask(UserItemTask, ClickTask):
    """A row is one rating."""

    reads, evaluation_rows = (), 1 << 15

    def evaluate(self, rows: Rows, forward: Forward, thorough: bool) -> Evaluation:
        found, split = super().evaluate(rows, forward, thorough), rows.split
        if thorough and rows.dataset and (new := (~Pairs.read(rows.dataset, split).known).sum()):
            note = f"The {split} ratings include {new:,} whose user or item is unseen in training."
            found.details["note"] = note
        return found

    def _objective(self, target: EncodedTarget) -> Objective:
        return Rating(self.model.features.ratings)
