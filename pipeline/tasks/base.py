"""What differs between the kinds of learning: batches, losses, scores and metrics."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

from torch import Tensor

from crossfield.models.base import Model, Outputs
from crossfield.models.registry import MODELS
from crossfield.pipeline.config.evaluation import EvaluationSettings
from crossfield.pipeline.config.model import model_class
from crossfield.pipeline.config.train import Goal, StageSettings
from crossfield.pipeline.data.batch import Batch
from crossfield.pipeline.data.hiding import Mask, as_unseen
from crossfield.pipeline.data.loader import Loader
from crossfield.pipeline.data.manifest import Dataset, Encoding, Split
from crossfield.pipeline.data.user_item.events import drop_events
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.storage import Location
from crossfield.pipeline.tasks.metrics.evaluation import Evaluation
from crossfield.pipeline.tasks.objectives import Objective, StepLoss

# The model's fp32 outputs, on the CPU. Every rank calls it equally often, if need be with no rows.
Forward = Callable[[Batch], Outputs]


@dataclass(frozen=True)
class TaskContext:
    """What a data set, a run and an export all have."""

    encoding: Encoding
    folder: Location  # of the encoding
    goal: Goal
    evaluation: EvaluationSettings


class Share(NamedTuple):
    """One worker's part in work that all of them do together."""

    rank: int = 0
    workers: int = 1

    def steps(self, rows: int, size: int, first_step: int) -> Iterator[tuple[range, slice]]:
        """For each step of an epoch: its rows, and this rank's slice of them."""
        for start in range(first_step * size, rows, size):
            step = range(start, min(start + size, rows))
            low, high = (len(step) * rank // self.workers for rank in (self.rank, self.rank + 1))
            yield step, slice(low, high)


class Training(NamedTuple):
    """Which rows one worker trains on, and how."""

    dataset: Dataset
    stage: StageSettings
    seed: int
    share: Share
    splits: tuple[Split, ...] = ("train",)


class Epochs(NamedTuple):
    rows: int  # in each, over all workers; it takes ceil(rows / batch size) steps
    # From an epoch and its first step: this rank's part of batches that no worker count changes.
    batches: Callable[[int, int], Iterator[Batch]]


@dataclass(frozen=True)
class Rows:
    """Labelled rows to measure a model on."""

    batches: Callable[[int], Iterable[Batch]]  # this rank's, in order, from a batch size
    share: Share
    split: Split = "test"
    dataset: Dataset | None = None  # None for a user's file

    @classmethod
    def of(cls, dataset: Dataset, split: Split, share: Share, least_batch: int = 1) -> Self:
        loader = Loader(dataset, split, *share)
        return cls(lambda size: loader.in_order(max(size, least_batch)), share, split, dataset)

    def hiding(self, hidden: Mapping[str, Mask]) -> Self:
        """As a model would get them whose vocabularies lacked these ids."""
        assert self.dataset
        fields = self.dataset.encoding.features().fields
        choices = {vocabulary: mask.take for vocabulary, mask in hidden.items()}
        return replace(
            self, batches=lambda size: (as_unseen(b, fields, choices) for b in self.batches(size))
        )


class Task:
    """Cheap to build, and raises `UserError` for a model that does not suit the data."""

    reads: ClassVar[tuple[str, ...]] = ()  # of the settings that only some tasks have
    needs_labels: ClassVar[bool] = True  # in a file to evaluate on
    predicts: str  # for messages. Models can be compared where it is the same.
    objectives: dict[str, Objective]  # by target
    monitor: str | None  # the validation metric that picks the best checkpoint
    higher_is_better: bool

    def __init__(self, model: Model, context: TaskContext) -> None:
        self.model, self.context = model, context
        names = [target.name for target in model.features.targets]
        if len(names) > 1 and not model.several_targets:
            able = [name for name in MODELS if model_class(name).several_targets]
            others = " ".join(f"data.columns.{name}=ignored" for name in names[1:])
            raise UserError(
                f"This model predicts one label, and the data have {len(names)}: "
                f"{', '.join(names)}. Set model.name to one of {', '.join(able)}, "
                f"or keep one label, as with {others}."
            )

    @classmethod
    def idle_for(cls, model: Model) -> dict[str, str]:
        """Those of `reads` that the model's own settings switch off, each with the reason."""
        return {}

    def check_new_run(self) -> None:
        """Refuses data that it would learn wrongly from. Stored runs open regardless."""

    def epochs(self, source: Training) -> Epochs:
        loader = Loader(source.dataset, source.splits, *source.share)
        kept = self.context.encoding.negative_rate

        def batches(epoch: int, first_step: int) -> Iterator[Batch]:
            for batch in loader.shuffled(source.stage.batch_size, source.seed, epoch, first_step):
                if kept < 1 and "train" not in source.splits:  # no negative was dropped from these
                    (labels,) = batch.labels.values()
                    weights = labels.clamp(min=kept) * (
                        1 if batch.weights is None else batch.weights
                    )
                    batch = replace(batch, weights=weights)
                yield batch

        return Epochs(loader.rows, batches)

    def keep_only_what_scoring_needs(self) -> None:
        """Of a copy of the encoding: remove the users' events, or reduce them."""
        drop_events(self.context.folder)

    def losses(self, outputs: Outputs, labels: Mapping[str, Tensor]) -> Tensor:
        """One for each example."""
        for name in self.objectives:
            if name not in outputs or outputs[name].shape != labels[name].shape:
                raise UserError(
                    f"The model must return one output for each row, of shape [B], for {name}."
                )
        loss = StepLoss(self.objectives, labels, self.context.goal.target_weights)
        return self.model.example_losses(outputs, loss)

    def calibrate(self, training: Iterable[Batch], forward: Forward, share: Share) -> None:
        """Fits what the loss does not, before each validation. Reads the batches that it needs."""

    def outputs(self, rows: Batch, forward: Forward) -> Outputs:
        """One of each for every encoded row."""
        return forward(rows)

    def scores(self, outputs: Outputs) -> dict[str, Tensor]:
        return {name: objective.score(outputs[name]) for name, objective in self.objectives.items()}

    def evaluate(self, rows: Rows, forward: Forward, thorough: bool) -> Evaluation:
        """Equal on every rank. `thorough` adds what only a final report needs."""
        raise NotImplementedError
