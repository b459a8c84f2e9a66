"""What differs between click prediction, rating and ranking: batches, loss and metrics."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

from torch import Tensor

from crossfield.models.base import Model
from crossfield.pipeline.config.evaluation import EvaluationSettings
from crossfield.pipeline.config.train import StageSettings
from crossfield.pipeline.data.batch import Batch
from crossfield.pipeline.data.manifest import Dataset, Split

# The model's fp32 outputs, on the CPU. Every rank calls it equally often, if need be with no rows.
Scorer = Callable[[Batch], Tensor]


@dataclass(frozen=True)
class TaskContext:
    dataset: Dataset
    model: Model
    stage: StageSettings
    evaluation: EvaluationSettings
    seed: int
    rank: int
    workers: int


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, float]  # equal on every rank
    details: dict[str, Any] = field(default_factory=dict)  # as JSON; "note" goes in the summary


class Task(Protocol):
    """Built from a `TaskContext` on every rank."""

    rows_per_epoch: int  # over all workers; an epoch takes ceil(rows / batch size) steps
    monitor: str | None  # the validation metric that picks the best checkpoint
    higher_is_better: bool

    def batches(self, epoch: int, first_step: int) -> Iterator[Batch]:
        """This rank's part of the epoch's batches, whose rows do not depend on the workers."""

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """One loss for each label."""

    def evaluate(self, split: Split, score: Scorer, thorough: bool) -> Evaluation:
        """Metrics over the whole split. `thorough` adds what only the final report needs."""
