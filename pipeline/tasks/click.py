"""Predicting a row's label from its features, and pre-training on such rows."""

from collections.abc import Mapping
from typing import ClassVar

from torch import Tensor

from crossfield.models.base import Model, Outputs
from crossfield.pipeline.data.encoder import Encoder
from crossfield.pipeline.errors import UserError, suggestion
from crossfield.pipeline.ranks import from_all_ranks
from crossfield.pipeline.tasks.base import Forward, Rows, Task, TaskContext
from crossfield.pipeline.tasks.metrics.evaluation import Evaluation
from crossfield.pipeline.tasks.objectives import Logistic, Objective, Signs


class ClickTask(Task):
    reads: ClassVar[tuple[str, ...]] = ("train.loss", "evaluation.slice_by")
    evaluation_rows = 2048  # in a rank's batch
    predicts = "clicks"

    def __init__(self, model: Model, context: TaskContext) -> None:
        super().__init__(model, context)
        objective = self._objective()
        self.objectives = {model.features.target.name: objective}
        self.monitor, self.higher_is_better = objective.monitor, objective.higher_is_better
        sliceable = [field.name for field in model.features.fields if field.pooling == "one"]
        if (column := context.evaluation.slice_by) and column not in sliceable:
            raise UserError(
                f"Cannot slice by {column}: it is not a feature with one value a row. "
                f"{suggestion(column, sliceable)}"
            )

    def evaluate(self, rows: Rows, forward: Forward, thorough: bool) -> Evaluation:
        ((name, objective),) = self.objectives.items()
        slice_by, distributed, count = self.context.evaluation.slice_by, rows.share.workers > 1, 0
        metrics = objective.metrics(thorough, distributed)
        for batch in rows.batches(self.evaluation_rows):
            measured = objective.measured(self.outputs(batch, forward)[name])
            slices = batch.bags[slice_by].ids if slice_by else None
            metrics.update(measured, batch.labels[name], batch.weights, batch.groups, slices)
            count += len(batch)
        found = metrics.compute()
        if slice_by and (reports := found.details.get("slices")):
            Encoder.open(self.context.folder).name_slices(slice_by, reports)
        return Evaluation(found.metrics, found.details, sum(from_all_ranks(count, distributed)))

    def _objective(self) -> Objective:
        encoding = self.context.encoding
        if any(column.rating for column in encoding.raw.columns.values()):
            raise UserError(
                "This model predicts clicks, and these labels are ratings. Give the label column "
                "a threshold instead, as the movielens preset does, or choose a rating model."
            )
        if self.context.goal.loss == "logistic":
            return Logistic(encoding.negative_rate)
        if encoding.negative_rate < 1:
            raise UserError(
                "data.negative_rate is undone on logits, so it needs train.loss=logistic."
            )
        return Signs()


class SurrogateTask(Task):
    """The model returns its own losses, and there is nothing to validate."""

    monitor, higher_is_better = None, False

    def losses(self, outputs: Outputs, labels: Mapping[str, Tensor]) -> Tensor:
        (losses,) = outputs.values()
        return losses
