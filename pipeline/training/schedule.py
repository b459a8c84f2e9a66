"""When a stage validates and stops, and how its learning rates move."""

from crossfield.pipeline.checkpoints.checkpoint import Progress
from crossfield.pipeline.config.train import StageSettings
from crossfield.pipeline.tasks.base import Task
from crossfield.pipeline.tasks.metrics.evaluation import Evaluation

LONG_EPOCH_STEPS = 2000  # a longer epoch gets a validation for each so many steps
MOST_VALIDATIONS_IN_EPOCH = 10


class Schedule:
    def __init__(self, settings: StageSettings, task: Task, epoch_rows: int) -> None:
        self._settings, self._task = settings, task
        self.epoch_steps = -(-epoch_rows // settings.batch_size)
        self.total_steps = min(settings.epochs * self.epoch_steps, settings.max_steps or 1 << 62)

    def next_validation(self, step: int) -> int:
        if every := self._settings.eval_every:
            return min((step // every + 1) * every, self.total_steps)
        parts = min(max(self.epoch_steps // LONG_EPOCH_STEPS, 1), MOST_VALIDATIONS_IN_EPOCH)
        part = step * parts // self.epoch_steps + 1
        return min(-(-part * self.epoch_steps // parts), self.total_steps)

    def rate_scale(self, progress: Progress) -> float:
        """For the step after `progress.step`."""
        return progress.rate_scale * min(
            (progress.step + 1) / max(self._settings.warmup_steps, 1), 1
        )

    def is_over(self, progress: Progress) -> bool:
        stalled = progress.validations_without_gain >= self._settings.patience
        return stalled or progress.step >= self.total_steps

    def note_validation(self, progress: Progress, found: Evaluation) -> bool:
        """Whether it is the best so far. An undefined metric (AUC of one class) always is."""
        name = self._task.monitor or ""
        sign = 1 if self._task.higher_is_better else -1
        best, metrics = progress.best_metrics, found.metrics
        gained = name not in best or name not in metrics or sign * (metrics[name] - best[name]) > 0
        if gained:
            note_best(progress, found)
            progress.validations_without_gain = 0
        else:
            progress.validations_without_gain += 1
            progress.rate_scale *= self._settings.plateau_decay
        return gained


def note_best(progress: Progress, found: Evaluation) -> None:
    progress.best_step, progress.best_metrics = progress.step, found.metrics
    progress.best_constant, progress.best_loss_ratio = found.constant, found.loss_ratio
