"""The training loop of one stage."""

import itertools
import math
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import torch

from crossfield.pipeline.checkpoints.checkpoint import Progress
from crossfield.pipeline.checkpoints.store import save_checkpoint
from crossfield.pipeline.config.evaluation import EvaluationSettings
from crossfield.pipeline.data.batch import Batch
from crossfield.pipeline.data.hiding import Mask, StandIns, untrained_ids
from crossfield.pipeline.data.manifest import Dataset, Split
from crossfield.pipeline.errors import Stopped, UserError
from crossfield.pipeline.events import (
    Evaluated,
    Listener,
    StageEnded,
    StageStarted,
    Trained,
    Working,
)
from crossfield.pipeline.machine import lacking_to_compile
from crossfield.pipeline.onednn import pays_in_training
from crossfield.pipeline.runs import Run
from crossfield.pipeline.tasks.base import Rows, Share, Training
from crossfield.pipeline.tasks.metrics.evaluation import Evaluation
from crossfield.pipeline.training.feed import Feed
from crossfield.pipeline.training.meter import Meter
from crossfield.pipeline.training.network import Step
from crossfield.pipeline.training.schedule import Schedule, note_best
from crossfield.pipeline.training.sharded_model import ShardedModel
from crossfield.pipeline.training.stages import Stage
from crossfield.pipeline.training.worker import Worker

WARM_UP_STEPS = 2  # left out of the speed, but for their wait for the loader
COMPILED_FROM_ROWS = 8_000_000  # in an epoch


@dataclass(frozen=True)
class Session:
    """What all the stages of a run share on one worker."""

    dataset: Dataset
    run: Run
    seed: int
    evaluation: EvaluationSettings
    worker: Worker
    listener: Listener
    should_stop: Callable[[], bool]


class Trainer:
    def __init__(self, stage: Stage, session: Session, sharded: ShardedModel | None = None) -> None:
        """With `sharded`, it goes on from an earlier trainer of the same model."""
        self._stage, self._session = stage, session
        dataset, worker, settings = session.dataset, session.worker, stage.settings
        share = self._share = Share(worker.rank, worker.count)
        self.task = stage.task(dataset, session.evaluation)
        self._epochs = self.task.epochs(
            Training(dataset, settings, session.seed, share, stage.splits)
        )
        self._stand_ins, untrained = StandIns(dataset), untrained_ids(dataset)
        self._held_out = {
            split: Rows.of(dataset, split, share, settings.batch_size // worker.count).hiding(
                untrained
            )
            for split in ("valid", "test")
        }
        self._validates = bool(
            self.task.monitor and dataset.rows("valid") and "train" in stage.splits
        )
        self.schedule = Schedule(settings, self.task, self._epochs.rows)
        self.progress = Progress()
        batch_size = min(settings.batch_size, self._epochs.rows)
        bf16 = worker.uses_bf16(settings.precision)
        self.precision = "bf16" if bf16 else "fp32"
        onednn = worker.device.type == "cpu" and not bf16 and pays_in_training()
        step = Step(self.task.losses, batch_size, worker.count, bf16, self._compiles(), onednn)
        self.sharded = sharded or ShardedModel(
            stage, dataset.encoding, worker, step, self._epochs.rows
        )
        self._meter = Meter()

    def fit(self) -> None:
        """Train from `progress` until the schedule ends, with a checkpoint at each validation."""
        progress, listener = self.progress, self._session.listener
        listener(self._started())
        if progress.best_step is not None and not progress.best_metrics:  # the best was damaged
            note_best(progress, found := self.evaluate("valid", thorough=False))
            listener(Evaluated(self._stage.name, progress.step, "valid", found.metrics, best=True))
        warm_at = progress.step + WARM_UP_STEPS
        feeds = self._meter.timed(self._feeds(progress.step))
        while not self.schedule.is_over(progress):
            stop = self._train_until(self.schedule.next_validation(progress.step), feeds, warm_at)
            self.sharded.settle()
            self._calibrate()
            if self._validates:
                found = self.evaluate("valid", thorough=False)
                best = self.schedule.note_validation(progress, found)
                self._save()
                listener(Evaluated(self._stage.name, progress.step, "valid", found.metrics, best))
            else:
                self._save()
            if stop:
                raise Stopped(progress.step)
        listener(StageEnded(self._stage.name, progress.step))

    def evaluate(
        self, split: Split, thorough: bool, hidden: Mapping[str, Mask] | None = None
    ) -> Evaluation:
        """`hidden` marks ids that the model has yet to learn, by vocabulary."""
        rows = self._held_out[split].hiding(hidden) if hidden else self._held_out[split]
        what = "Validating" if split == "valid" else "Testing"
        listener = self._session.listener
        listener(Working(what))
        self.sharded.set_training(False)
        evaluation = self.task.evaluate(rows, self.sharded.score, thorough)
        self.sharded.set_training(True)
        listener(Working(what, 1, 1))
        return evaluation

    def _calibrate(self) -> None:
        self.sharded.set_training(False)
        self.task.calibrate(self._epochs.batches(0, 0), self.sharded.score, self._share)
        self.sharded.set_training(True)

    def _train_until(self, last: int, feeds: Iterator[Feed], warm_at: int) -> bool:
        """Gives whether a stop was asked for at the last step. An earlier one raises."""
        progress, settings = self.progress, self._stage.settings
        report_every = 200 if self._session.worker.device.type == "cuda" else 20
        feeds = itertools.islice(feeds, last - progress.step)
        self._meter.restart()
        while True:
            self._seed_step()
            scale = self.schedule.rate_scale(progress)
            loss = self.sharded.train_step(feeds, progress.step + 1, scale)
            self._meter.add(loss, self._rows_of_step(progress.step))
            progress.step += 1
            step = progress.step
            saves = step % settings.checkpoint_every == 0
            if saves or step in (last, warm_at) or step % report_every == 0:
                stop = self._report(scale, warming=step <= warm_at)
                if step == last:
                    return stop
                if saves or stop:
                    self.sharded.settle()
                    self._save()
                if stop:
                    raise Stopped(step)

    def _feeds(self, step: int) -> Iterator[Feed]:
        first_epoch, first_step = divmod(step, self.schedule.epoch_steps)
        places = ((e, first_step if e == first_epoch else 0) for e in itertools.count(first_epoch))
        batches: Iterator[Batch] = itertools.chain.from_iterable(
            self._stand_ins.among(self._epochs.batches(*place), self._session.seed, *place)
            for place in places
        )
        generator = torch.Generator()
        return self.sharded.feeds(
            (batch, generator.manual_seed(self._seed("ids", number)))
            for number, batch in enumerate(batches, step)
        )

    def _seed_step(self) -> None:
        """Draws depend on the step alone, so a checkpoint needs no generator's state."""
        device = self._session.worker.device
        generator = (
            torch.cuda.default_generators[device.index]
            if device.type == "cuda"
            else torch.default_generator
        )
        generator.manual_seed(self._seed("model", self.progress.step))

    def _seed(self, purpose: str, step: int) -> int:
        key = self._session.seed, self._stage.name, purpose, step, self._session.worker.rank
        return zlib.crc32(repr(key).encode())

    def _rows_of_step(self, step: int) -> int:
        size = self._stage.settings.batch_size
        return min(size, self._epochs.rows - step % self.schedule.epoch_steps * size)

    def _report(self, rate_scale: float, warming: bool) -> bool:
        progress, reading = self.progress, self._meter.read(self._session.should_stop())
        if not math.isfinite(reading.loss):  # this precedes every save
            raise UserError(
                f"The loss is not finite by step {progress.step:,}, and no checkpoint holds those "
                "steps. Lower train.optimizer.lr or the tables' lr, or scale the dense columns."
            )
        progress.waited_seconds += reading.waited
        if warming and progress.step < self.schedule.total_steps:
            progress.timed_seconds += reading.waited
            return reading.stop
        progress.timed_rows += reading.rows
        progress.timed_seconds += reading.seconds
        self._session.listener(
            Trained(
                self._stage.name,
                progress.step,
                epoch=progress.step / self.schedule.epoch_steps,
                loss=reading.loss,
                learning_rate=self._stage.settings.optimizer.lr * rate_scale,
                rows_per_s=reading.rows / reading.seconds,
                loader_wait=reading.waited / reading.seconds,
                memory_gb=self._session.worker.memory_gb(),
            )
        )
        return reading.stop

    def _save(self) -> None:
        folder = self._session.run.checkpoints(self._stage.name)
        with self.sharded.tables.uncached():
            save_checkpoint(folder, self.sharded.regions(), self.progress)

    def _compiles(self) -> bool:
        settings = self._stage.settings
        if settings.compile is not None:
            return settings.compile
        rows = min(self._epochs.rows, self.schedule.total_steps * settings.batch_size)
        return rows >= COMPILED_FROM_ROWS and not lacking_to_compile()

    def _started(self) -> StageStarted:
        worker = self._session.worker
        return StageStarted(
            self._stage.name,
            self.progress.step,
            self.schedule.total_steps,
            worker.count,
            worker.device.type,
            precision=self.precision,
            tables=self.sharded.plan.tables,
            parameters=self.parameters(),
            monitor=self.task.monitor,
            higher_is_better=self.task.higher_is_better,
        )

    def parameters(self) -> int:
        stored = [table for pack in self.sharded.head.packs for table in pack.stored]
        in_tables = sum(table.rows * table.parts[-1].columns.stop for table in stored)
        return in_tables + sum(weight.numel() for weight in self._stage.model.parameters())
