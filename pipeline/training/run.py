"""One worker's part in a run: every stage in turn, the test of the best, and a final pass."""

import gc
from typing import Any

import torch

from crossfield.pipeline.checkpoints.checkpoint import Checkpoint
from crossfield.pipeline.checkpoints.store import (
    best_of,
    last_whole_checkpoint,
    saved_checkpoints,
)
from crossfield.pipeline.checkpoints.together import on_first_rank
from crossfield.pipeline.config.model import build_model
from crossfield.pipeline.config.train import TrainSettings
from crossfield.pipeline.data.manifest import Split
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.events import Evaluated, Notice
from crossfield.pipeline.metric_names import nested
from crossfield.pipeline.runs import FINAL_STAGE, MAIN_STAGE, Run
from crossfield.pipeline.tasks.metrics.evaluation import Evaluation
from crossfield.pipeline.training.inheritance import Inheritance
from crossfield.pipeline.training.stages import Stage, final_stage, stages_of
from crossfield.pipeline.training.trainer import Session, Trainer

BROKEN_LOSS_RATIO = 5  # to the loss of always predicting the mean


def run_stages(
    session: Session,
    settings: TrainSettings,
    workdir: str,
    test: bool,
    final_splits: tuple[Split, ...] = (),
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
    if not trainer.schedule.is_over(trainer.progress):  # an earlier final pass will not follow this
        on_first_rank(run.checkpoints(FINAL_STAGE).delete)
    trainer.fit()
    _refuse_broken(trainer.progress.best_loss_ratio, "validation")
    splits = tuple(split for split in final_splits if session.dataset.rows(split))
    tests = test and bool(session.dataset.rows("test"))
    best = best_of(saved_checkpoints(run.checkpoints())[0])
    if (tests or splits) and best.record.progress.step != trainer.progress.step:
        trainer.sharded.load(best, optimizers=bool(splits))
    result = _result(trainer, session, tests)
    if rows := sum(map(session.dataset.rows, splits)):
        final = Trainer(final_stage(main, splits), session, trainer.sharded)
        if not _continue(final, FINAL_STAGE, session):
            final.progress.rate_scale = best.record.progress.rate_scale
        final.fit()
        result["notes"].append(
            f"After it was measured on them, the model learnt the {rows:,} held-out rows."
        )
    return result | {"resumed_from_step": first_step, "final_pass_rows": rows}


def _start(
    stage: Stage, session: Session, pretrained: list[Checkpoint], workdir: str = ""
) -> Trainer:
    trainer = Trainer(stage, session)
    if _continue(trainer, stage.name, session):
        return trainer
    if stage.settings.init_from:
        _inherit(trainer, Run.find(stage.settings.init_from, workdir), session)
        return trainer
    trainer.sharded.tables.initialise(session.seed)
    for checkpoint in pretrained:
        trainer.sharded.load_shared_tables(checkpoint)
    return trainer


def _continue(trainer: Trainer, stage: str, session: Session) -> bool:
    if last := last_whole_checkpoint(session.run.checkpoints(stage), session.listener):
        trainer.sharded.load(last, optimizers=True)
        trainer.progress = last.record.progress
    return bool(last)


def _inherit(trainer: Trainer, earlier: Run, session: Session) -> None:
    inheritance = Inheritance(earlier, session.dataset)
    if fresh := inheritance.load(trainer.sharded, session.seed):
        trainer.progress.notes.append(fresh)
        session.listener(Notice(fresh))
        return  # what it starts from is no longer that run's model
    splits: tuple[Split, ...] = ("valid", "test")
    for split in filter(session.dataset.rows, splits):
        metrics = trainer.evaluate(split, thorough=False, hidden=inheritance.new_ids).metrics
        trainer.progress.start_metrics[split] = metrics
        session.listener(Evaluated(MAIN_STAGE, 0, f"{split}_start", metrics))


def _refuse_broken(loss_ratio: float | None, rows: str) -> None:
    if loss_ratio and loss_ratio > BROKEN_LOSS_RATIO:
        raise UserError(
            f"Training has failed: the model's {rows} loss is {loss_ratio:,.1f} times that of "
            "always predicting the mean. If it diverged, lower train.optimizer.lr or the tables' "
            "lr. If it had only a few steps, lower train.batch_size or raise train.epochs."
        )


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
    if test:
        tested = trainer.evaluate("test", thorough=True)
        session.listener(
            Evaluated(MAIN_STAGE, best_step, "test", tested.metrics, details=tested.details)
        )
        if not progress.best_metrics:
            _refuse_broken(tested.loss_ratio, "test")
    constants = {"valid": progress.best_constant, "test": tested.constant}
    return {
        "valid": nested(progress.best_metrics),
        "test": nested(tested.metrics),
        "test_details": tested.report(),
        "constant": {split: nested(found) for split, found in constants.items() if found},
        "start": {split: nested(found) for split, found in progress.start_metrics.items()},
        "notes": list(progress.notes),
        "monitor": trainer.task.monitor,
        "higher_is_better": trainer.task.higher_is_better,
        "steps": progress.step,
        "best_step": best_step,
        "workers": session.worker.count,
        "device": session.worker.device.type,
        "precision": trainer.precision,
        "train_rows_per_s": round(progress.timed_rows / max(progress.timed_seconds, 1e-9)),
        "loader_wait": round(progress.waited_seconds / max(progress.timed_seconds, 1e-9), 3),
        "parameters": trainer.parameters(),
        "tables": trainer.sharded.plan.tables,
    }
