"""Click prediction, and pre-training on click rows."""

import math
from collections.abc import Iterator

from torch import Tensor

from crossfield.pipeline.data.batch import Batch
from crossfield.pipeline.data.encoder import Encoder
from crossfield.pipeline.data.loader import Loader
from crossfield.pipeline.data.manifest import Split
from crossfield.pipeline.training import objectives
from crossfield.pipeline.training.metrics.click import ClickMetrics
from crossfield.pipeline.training.task import Evaluation, Scorer, TaskContext

LEAST_EVALUATION_ROWS = 2048  # in a rank's batch


class ClickTask:
    def __init__(self, context: TaskContext) -> None:
        self._context = context
        self._squared = context.stage.loss == "squared"
        self._train = self._loader("train")
        self.rows_per_epoch = self._train.rows
        self.monitor: str | None = "rmse" if self._squared else "auc"
        self.higher_is_better = not self._squared

    def batches(self, epoch: int, first_step: int) -> Iterator[Batch]:
        context = self._context
        return self._train.shuffled(context.stage.batch_size, context.seed, epoch, first_step)

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        loss = objectives.squared_on_signs if self._squared else objectives.logistic
        return loss(outputs, labels)

    def evaluate(self, split: Split, score: Scorer, thorough: bool) -> Evaluation:
        context = self._context
        metrics = ClickMetrics(
            "squared" if self._squared else "logit", thorough, context.workers > 1
        )
        # Dropping training negatives raised the odds; this restores them.
        shift = math.log(context.dataset.encoding.negative_rate)
        slice_by = context.evaluation.slice_by
        rows = max(context.stage.batch_size // context.workers, LEAST_EVALUATION_ROWS)
        for batch in self._loader(split).in_order(rows):
            assert batch.labels is not None
            slices = batch.bags[slice_by].ids if slice_by else None
            metrics.update(score(batch) + shift, batch.labels, batch.weights, batch.groups, slices)
        evaluation = metrics.compute()
        if slice_by and (reports := evaluation.details.get("slices")):
            Encoder.open(context.dataset.folder / "encoding").name_slices(slice_by, reports)
        return evaluation

    def _loader(self, split: Split) -> Loader:
        return Loader(self._context.dataset, split, self._context.rank, self._context.workers)


class SurrogateTask(ClickTask):
    """The model returns its own losses, and there is nothing to validate."""

    def __init__(self, context: TaskContext) -> None:
        super().__init__(context)
        self.monitor = None

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return outputs
