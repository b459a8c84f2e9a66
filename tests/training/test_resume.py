"""Checkpoints, and runs that stop and continue."""

import multiprocessing
import os
import shutil
import signal
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from crossfield.jobs.training.job import resume, train
from crossfield.pipeline.checkpoints.store import best_checkpoint, saved_checkpoints
from crossfield.pipeline.errors import Stopped, UserError
from crossfield.pipeline.events import Evaluated, Notice, StageStarted, Trained
from crossfield.pipeline.runs import Run
from crossfield.pipeline.storage import Location
from tests.support import (
    as_torchrun,
    assert_sharded,
    resume_on_ranks,
    small_settings,
    train_on_ranks,
    train_small,
    trainer_scores,
    write_small,
)

# Steps 1-16, 17-32 and 33-48 are the epochs. Every kind of state is in play.
LONG = [
    "train.batch_size=64",
    "train.epochs=3",
    "train.patience=9",
    "train.checkpoint_every=7",
    "train.warmup_steps=30",
    "train.plateau_decay=0.5",
    "train.tables.embedding.l2=0.01",
]
DEEP = [*LONG, "model.hidden=[16]", "model.dropout=0.3", "model.batch_norm=true"]


class Crash(Exception):
    pass


def crash_at(step, event, stage="main"):
    if isinstance(event, Trained) and event.stage == stage and event.step >= step:
        raise Crash


def kill_at(step, event):
    if isinstance(event, Trained) and event.step >= step:
        os.kill(os.getpid(), signal.SIGKILL)


def crashed_run(tmp_path, *overrides, step=28, stage="main"):
    with pytest.raises(Crash):
        train_small(
            tmp_path, "name=broken", *overrides, listener=partial(crash_at, step, stage=stage)
        )
    return Run(Location.of(tmp_path / "runs" / "broken"))


def killed_run(tmp_path, workers, overrides):
    settings = small_settings(tmp_path, "name=killed", *overrides)
    with pytest.raises((EOFError, AssertionError)):  # the first rank's silence, or another's error
        as_torchrun(workers, settings, train, settings, partial(kill_at, 28))
    assert not multiprocessing.active_children()
    return tmp_path / "runs" / "killed"


@pytest.mark.parametrize("workers", [1, 3])
def test_a_run_killed_mid_epoch_ends_exactly_like_an_unbroken_one(tmp_path, workers):
    unbroken = train_on_ranks(small_settings(tmp_path, *DEEP), workers)
    resumed = resume_on_ranks(killed_run(tmp_path, workers, DEEP), workers)
    assert resumed["resumed_from_step"] == 21
    ends = [saved_checkpoints(Run.find(r["run"]).checkpoints())[0] for r in (resumed, unbroken)]
    torch.testing.assert_close(*(end.read_all("") for end in ends), atol=0, rtol=0)
    assert (resumed["valid"], resumed["test"]) == (unbroken["valid"], unbroken["test"])
    assert (trainer_scores(resumed["run"]) == trainer_scores(unbroken["run"])).all()


def test_a_run_continues_on_other_workers_under_another_sharding(tmp_path):
    overrides = [*LONG, "model.name=fm", "data.valid_fraction=0", "train.batch_size=70"]
    unbroken = train_small(tmp_path, *overrides)
    run = killed_run(tmp_path, 2, [*overrides, "train.sharding=data_parallel"])
    resumed = resume_on_ranks(run, 3, "train.sharding=row_wise")
    assert_sharded(resumed, "row_wise")
    np.testing.assert_allclose(
        trainer_scores(run), trainer_scores(unbroken["run"]), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(
    ("model", "stage"), [("fnn", "fm"), ("snn", "sampled"), ("wide_deep", "main")]
)
def test_stages_samples_and_ftrl_continue_exactly(tmp_path, model, stage):
    overrides = [*LONG, f"model.name={model}", "model.hidden=[8]", "data.valid_fraction=0"]
    if stage != "main":
        overrides.append(f"train.stages.{stage}={{epochs: 2, batch_size: 64}}")
    unbroken = train_small(tmp_path, *overrides)
    events = []
    resumed = resume(crashed_run(tmp_path, *overrides, stage=stage), listener=events.append)
    started = next(event for event in events if isinstance(event, StageStarted))
    assert (started.stage, started.step) == (stage, 21)
    assert (trainer_scores(resumed["run"]) == trainer_scores(unbroken["run"])).all()


def test_sigterm_saves_and_stops(tmp_path):
    def terminate(event):
        if isinstance(event, Trained) and event.step == 20:
            os.kill(os.getpid(), signal.SIGTERM)

    with pytest.raises(Stopped) as stopped:
        train_small(
            tmp_path, "name=stopped", *DEEP, "train.checkpoint_every=1000", listener=terminate
        )
    assert 20 < stopped.value.step < 48
    assert resume(Run.find("stopped", str(tmp_path)))["resumed_from_step"] == stopped.value.step


@pytest.mark.parametrize("damage", ["flip", "truncate", "remove", "record"])
def test_a_damaged_checkpoint_falls_back_and_says_so(tmp_path, damage):
    run = crashed_run(tmp_path, *LONG, "model.name=fm")
    newest = max(Path(run.checkpoints().uri).iterdir())
    file = newest / "checkpoint.json" if damage == "record" else next(newest.glob("*.safetensors"))
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content if damage == "flip" else content[:100])
    if damage == "remove":
        file.unlink()
    events = []
    assert resume(run, listener=events.append)["resumed_from_step"] == 16
    assert any("damaged" in event.text for event in events if isinstance(event, Notice))


def test_an_unfinished_checkpoint_is_ignored(tmp_path):
    run = crashed_run(tmp_path, *LONG, "model.name=fm")
    (max(Path(run.checkpoints().uri).iterdir()) / "checkpoint.json").unlink()
    assert resume(run)["resumed_from_step"] == 16


def test_early_stopping_keeps_and_tests_the_best_checkpoint(tmp_path):
    data = write_small(tmp_path / "log.csv")
    held_out = write_small(tmp_path / "held-out.csv", rows=200, seed=1)
    twin = write_small(tmp_path / "twin.csv", rows=200, seed=1)
    events = []
    result = train_small(
        tmp_path,
        *(f"data.path={data}", f"data.valid={held_out}", f"data.test={twin}"),
        *("model.name=lr", "train.epochs=50", "train.eval_every=2", "train.patience=4"),
        listener=events.append,
    )
    curve = {
        e.step: e.metrics["auc"] for e in events if isinstance(e, Evaluated) and e.split == "valid"
    }
    best = max(curve, key=curve.get)
    assert (result["best_step"], result["steps"]) == (best, best + 8)
    assert result["test"]["auc"] == result["valid"]["auc"] == curve[best]
    kept = sorted(int(p.name[5:]) for p in Path(result["run"], "checkpoints/main").iterdir())
    assert kept == [best, best + 6, best + 8]


def test_rates_warm_up_and_decay_on_plateaus(tmp_path):
    events = []
    overrides = ["train.warmup_steps=8", "train.plateau_decay=0.5", "train.eval_every=4"]
    overrides += ["model.name=lr", "train.epochs=9", "train.patience=3", "train.optimizer.lr=0.1"]
    train_small(tmp_path, *overrides, listener=events.append)
    plateaus = 0
    for event in events:
        if isinstance(event, Trained):
            assert event.learning_rate == pytest.approx(
                0.1 * min(event.step / 8, 1) * 0.5**plateaus
            )
        plateaus += isinstance(event, Evaluated) and event.split == "valid" and not event.best
    assert plateaus >= 3


@pytest.mark.parametrize(
    "change",
    [
        "model.dim=4",
        "data.min_count=3",
        "train.batch_size=32",
        "seed=9",
        "train.optimizer.name=sgd",
        "train.tables.embedding.name=sgd",
        "train.stages.fm.batch_size=8",
    ],
)
def test_a_changed_model_or_data_setting_is_refused(tmp_path, change):
    run = crashed_run(tmp_path, *LONG, "model.name=fm", step=14)
    with pytest.raises(UserError, match=f"{change.partition('=')[0]} cannot change"):
        resume(run, [change])


def test_a_refused_resume_leaves_a_finished_run_as_it_was(tmp_path):
    run = Run.find(train_small(tmp_path, "model.name=fm")["run"])
    record, result = run.record(), run.result()
    with pytest.raises(UserError, match="column_wise"):
        resume(run, ["train.sharding=column_wise", "train.tables.embedding.lr=0.2"])
    assert (run.record(), run.result()) == (record, result)


def test_changed_data_are_refused(tmp_path):
    run = crashed_run(tmp_path, *LONG, "model.name=fm", step=14)
    shutil.rmtree(tmp_path / "datasets")
    write_small(tmp_path / "small.csv", seed=5)
    with pytest.raises(UserError, match="data have changed"):
        resume(run)


def test_a_name_is_never_reused(tmp_path):
    train_small(tmp_path, "name=first", "model.name=lr")
    with pytest.raises(UserError, match="already a run"):
        train_small(tmp_path, "name=first", "model.name=lr")


@pytest.mark.parametrize(
    "key", ["train.tables.embeding.lr", "train.stages.fm.epochs", "train.negatives"]
)
def test_a_key_that_would_do_nothing_is_refused(tmp_path, key):
    run = crashed_run(tmp_path, *LONG, "model.name=fm", step=14)
    with pytest.raises(UserError, match=key.removesuffix(".lr").removesuffix(".epochs")):
        resume(run, [f"{key}=7"])


def test_a_later_checkpoint_takes_the_place_of_a_damaged_best(tmp_path):
    held_out = write_small(tmp_path / "held-out.csv", rows=200, seed=1)
    events = []
    first = train_small(
        tmp_path,
        *(f"data.valid={held_out}", f"data.test={shutil.copy(held_out, tmp_path / 'copy.csv')}"),
        *("model.name=lr", "train.epochs=50", "train.eval_every=2", "train.patience=4"),
        listener=events.append,
    )
    last = [e for e in events if isinstance(e, Evaluated) and e.split == "valid"][-1]
    assert first["best_step"] < last.step
    run = Run.find(first["run"])
    best, *later = sorted(Path(run.checkpoints().uri).glob("*/*.safetensors"))
    best.write_bytes(b"damaged")
    resumed = resume(run, listener=events.append)
    assert any(isinstance(e, Notice) and f"{best} is damaged" in e.text for e in events)
    assert (resumed["best_step"], resumed["valid"]) == (last.step, last.metrics)
    assert resumed["test"]["auc"] == last.metrics["auc"] != first["test"]["auc"]
    assert best_checkpoint(run.checkpoints()).record.progress.step == last.step

    for file in later:
        file.write_bytes(b"damaged")
    record = run.record()
    with pytest.raises(UserError, match="No earlier checkpoint is whole"):
        resume(run, ["train.epochs=60"])
    assert (run.record(), run.result()) == (record, resumed)


def test_a_live_run_is_not_resumed_and_its_name_gives_no_such_advice(tmp_path):
    refusals = []

    def interfere(event):
        if isinstance(event, StageStarted):
            with pytest.raises(UserError, match=f"still running, in process {os.getpid()}"):
                resume(Run.find("live", str(tmp_path)))
            with pytest.raises(UserError, match="still running") as taken:
                train_small(tmp_path, "name=live", "model.name=lr")
            refusals.append(str(taken.value))

    assert train_small(tmp_path, "name=live", "model.name=lr", listener=interfere)["test"]
    assert len(refusals) == 1 and "crossfield resume" not in refusals[0]


def test_a_job_that_died_before_its_record_does_not_hold_the_name(tmp_path):
    for name in ("first/encoding/half", "first/model.py", "first/.run.json.1.tmp", "own/notes"):
        Location.of(tmp_path / "runs" / name).write_bytes(b"left")
    run = Run.find(train_small(tmp_path, "name=first", "model.name=lr")["run"])
    assert not (run.encoding / "half").exists() and not run.model_file.exists()
    with pytest.raises(UserError, match="holds notes"):
        train_small(tmp_path, "name=own", "model.name=lr")
