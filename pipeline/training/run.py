"""One worker's part in a run: every stage in turn, then the test of the best checkpoint."""

import gc
from typing import Any

import torch

from crossfield.pipeline.checkpoints.checkpoint import Checkpoint
from crossfield.pipeline.checkpoints.store import (
    best_checkpoint,
    best_of,
    last_whole_checkpoint,
    saved_checkpoints,
)
from crossfield.pipeline.config.model import build_model
from crossfield.pipeline.config.train import TrainSettings
from crossfield.pipeline.events import Evaluated
from crossfield.pipeline.metric_names import nested
from crossfield.pipeline.runs import Run
from crossfield.pipeline.tasks.metrics.evaluation import Evaluation
from crossfield.pipeline.training.stages import Stage, stages_of
from crossfield.pipeline.training.trainer import Session, Trainer


def run_stages(
    session: Session, settings: TrainSettings, workdir: str, test: bool
) -> dict[str, Any]:
    """Starts, or continues from the run's checkpoints. Every rank gets the result."""
    run = session.run
    torch.manual_seed(session.seed)
    model = build_model(run.model_choice(), session.dataset.encoding.features())
    *pretraining, main = stages_of(model, settings)
    pretrained: list[Checkpoint] = []
    if not saved_checkpoints(run.checkpoints()):
        for stage in pretraining:
            pretrained.append(_pretrain(stage, session, pretrained))
            gc.collect()  # its tables make room for the next stage's
        if pretraining:
            model.start_from({stage.name: stage.model for stage in pretraining})
    trainer = _start(main, session, pretrained, workdir)
    first_step = trainer.progress.step
    trainer.fit()
    return _result(trainer, session, test) | {"resumed_from_step": first_step}


def _start(
    stage: Stage, session: Session, pretrained: list[Checkpoint], workdir: str = ""
) -> Trainer:
    trainer = Trainer(stage, session)
    if last := last_whole_checkpoint(session.run.checkpoints(stage.name), session.listener):
        trainer.sharded.load(last, optimizers=True)
        trainer.progress = last.record.progress
    elif stage.settings.init_from:
        earlier = Run.find(stage.settings.init_from, workdir)
        trainer.sharded.load(best_checkpoint(earlier.checkpoints(), shared=True), optimizers=True)
    else:
        for checkpoint in pretrained:
            trainer.sharded.load_shared_tables(checkpoint)
    return trainer


def _pretrain(stage: Stage, session: Session, pretrained: list[Checkpoint]) -> Checkpoint:
    """Leaves the best dense weights in the stage's model."""
    _start(stage, session, pretrained).fit()
    best = best_of(saved_checkpoints(session.run.checkpoints(stage.name))[0])
    stage.model.cpu().load_state_dict(best.dense_state())
    return best


def _result(trainer: Trainer, session: Session, test: bool) -> dict[str, Any]:
    progress = trainer.progress
    best_step = progress.step if progress.best_step is None else progress.best_step
    tested = Evaluation({})
    if test and session.dataset.rows("test"):
        if best_step != progress.step:
            best = best_of(saved_checkpoints(session.run.checkpoints())[0])
            trainer.sharded.load(best, optimizers=False)
        tested = trainer.evaluate("test", thorough=True)
        session.listener(
            Evaluated("main", best_step, "test", tested.metrics, details=tested.details)
        )
    return {
        "valid": nested(progress.best_metrics),
        "test": nested(tested.metrics),
        "test_details": tested.report(),
        "monitor": trainer.task.monitor,
        "higher_is_better": trainer.task.higher_is_better,
        "steps": progress.step,
        "best_step": best_step,
        "workers": session.worker.count,
        "device": session.worker.device.type,
        "precision": trainer.precision,
        "train_rows_per_s": round(progress.timed_rows / max(progress.timed_seconds, 1e-9)),
        "parameters": trainer.parameters(),
        "tables": trainer.sharded.plan.tables,
    }
