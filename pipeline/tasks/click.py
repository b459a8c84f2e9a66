"""Predicting a row's labels from its features, and pre-training on such rows."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import ClassVar

from torch import Tensor

from crossfield.models.base import Model, Outputs
from crossfield.models.features import RatingScale
from crossfield.pipeline.data.batch import Batch
from crossfield.pipeline.data.encoder import Encoder
from crossfield.pipeline.data.manifest import EncodedTarget
from crossfield.pipeline.errors import UserError, suggestion
from crossfield.pipeline.ranks import from_all_ranks
from crossfield.pipeline.tasks.base import Forward, Rows, Share, Task, TaskContext
from crossfield.pipeline.tasks.levelling import level_shifts
from crossfield.pipeline.tasks.metrics.evaluation import LOSS_RATIO, Evaluation, combined
from crossfield.pipeline.tasks.objectives import Amount, Logistic, Objective, Signs, StandardRating


class ClickTask(Task):
    reads: ClassVar[tuple[str, ...]] = ("train.loss", "train.target_weights", "evaluation.slice_by")
    evaluation_rows = 2048  # in a rank's batch

    def __init__(self, model: Model, context: TaskContext) -> None:
        super().__init__(model, context)
        self.objectives = {t.name: self._objective(t) for t in context.encoding.targets}
        only, *others = self.objectives.values()
        self.predicts = "several labels" if others else only.predicts
        self.monitor = LOSS_RATIO if others else only.monitor
        self.higher_is_better = only.higher_is_better and not others
        for name in context.goal.target_weights:
            if name not in self.objectives or not others:
                hint = suggestion(name, self.objectives) if others else "There is only one."
                raise UserError(f"train.target_weights.{name} is not one of several labels. {hint}")
        sliceable = [field.name for field in model.features.fields if field.pooling == "one"]
        if (column := context.evaluation.slice_by) and column not in sliceable:
            raise UserError(
                f"Cannot slice by {column}: it is not a feature with one value a row. "
                f"{suggestion(column, sliceable)}"
            )

    def calibrate(self, training: Iterable[Batch], forward: Forward, share: Share) -> None:
        if amounts := {name: o for name, o in self.objectives.items() if isinstance(o, Amount)}:
            shifts = self.model.get_buffer("amount_shifts").zero_()
            shifts.copy_(level_shifts(amounts, training, forward, share.workers > 1))

    def evaluate(self, rows: Rows, forward: Forward, thorough: bool) -> Evaluation:
        slice_by, distributed, count = self.context.evaluation.slice_by, rows.share.workers > 1, 0
        tallies = {name: o.metrics(thorough, distributed) for name, o in self.objectives.items()}
        for batch in rows.batches(self.evaluation_rows):
            outputs = self.outputs(batch, forward)
            beside = batch.weights, batch.groups, batch.bags[slice_by].ids if slice_by else None
            for name, objective in self.objectives.items():
                defined = ~(labels := batch.labels[name]).isnan()
                own = (None if column is None else column[defined] for column in beside)
                tallies[name].update(
                    objective.measured(outputs[name][defined]), labels[defined], *own
                )
            count += len(batch)
        found = {name: tally.compute() for name, tally in tallies.items()}
        for evaluation in found.values():
            if slice_by and (reports := evaluation.details.get("slices")):
                Encoder.open(self.context.folder).name_slices(slice_by, reports)
        weights = dict.fromkeys(found, 1.0) | self.context.goal.target_weights
        return replace(combined(found, weights), rows=sum(from_all_ranks(count, distributed)))

    def _objective(self, target: EncodedTarget) -> Objective:
        encoding, squared = self.context.encoding, self.context.goal.loss == "squared"
        scale = RatingScale(target.mean, target.spread, target.lowest, target.highest)
        if squared and (target.kind != "click" or len(encoding.targets) > 1):
            raise UserError("train.loss=squared is for a single yes-or-no label. Remove it.")
        if squared and encoding.negative_rate < 1:
            raise UserError(
                "data.negative_rate is undone on logits, so it needs train.loss=logistic."
            )
        if target.kind == "click":
            return Signs() if squared else Logistic(encoding.negative_rate)
        if target.lowest == target.highest:
            raise UserError(f"{target.name} is {target.lowest:g} in every training row.")
        return Amount(scale) if target.kind == "amount" else StandardRating(scale)


class SurrogateTask(Task):
    """The model returns its own losses, and there is nothing to validate."""

    monitor, higher_is_better = None, False

    def losses(self, outputs: Outputs, labels: Mapping[str, Tensor]) -> Tensor:
        (losses,) = outputs.values()
        return losses
