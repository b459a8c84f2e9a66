"""Cases that default settings must get right. All rows are synthetic."""

import contextlib
import gc
import weakref

import numpy as np
import polars as pl
import pytest
import torch

import crossfield
from crossfield.jobs.training import suiting
from crossfield.pipeline import onednn
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.training import trainer
from crossfield.pipeline.training.sharded_model import ShardedModel
from tests.support import train_small, trainer_scores

COLUMNS = {"label": "label", "user": "categorical", "item": "categorical"}


def train_on(folder, rows, *overrides):
    config = {
        "workdir": folder,
        "data": {"path": rows, "columns": COLUMNS},
        "tracking": {"enabled": False},
    }
    return crossfield.train(config, "model.name=lr", *overrides)


def noise(rows=4000, rate=0.2):
    random = np.random.default_rng(0)
    user, item = random.integers(rows // 4, size=(2, rows))
    return pl.DataFrame({"label": random.random(rows) < rate, "user": user, "item": item})


def test_a_fit_without_validation_takes_one_epoch_unless_told_otherwise(tmp_path):
    blind = "data.valid_fraction=0", "data.test_fraction=0", "train.batch_size=1000"
    assert train_on(tmp_path, noise(), *blind)["steps"] == 4
    assert train_on(tmp_path, noise(), *blind, "train.epochs=2")["steps"] == 8


def test_a_default_batch_grows_with_the_log(tmp_path, monkeypatch):
    monkeypatch.setattr(suiting, "FEWEST_STEPS", 2)
    assert train_on(tmp_path, noise(), "train.epochs=1")["steps"] == 4  # 3,200 rows by 1,024
    assert train_on(tmp_path, noise(), "train.epochs=1", "train.batch_size=512")["steps"] == 7


def test_a_weak_model_stands_beside_the_constant_and_a_diverged_one_fails(tmp_path):
    result = train_on(tmp_path, noise(), "train.epochs=1")
    rate = noise()[-400:]["label"].mean()
    entropy = -rate * np.log(rate) - (1 - rate) * np.log(1 - rate)
    assert result["constant"]["test"] == pytest.approx({"mean": rate, "logloss": entropy})
    assert f"logloss {entropy:.4f}" in repr(result)
    with pytest.raises(UserError, match="times that of always predicting the mean"):
        train_on(tmp_path, noise(), "train.epochs=1", "train.optimizer={name: sgd, lr: 1000}")


def test_a_new_value_scores_like_the_rare_ones(tmp_path):
    """Rare items are clicked, and the one common item is not."""
    row = np.arange(6000)
    rows = pl.DataFrame({"label": row % 2, "user": 0, "item": row % 2 * row})
    run = train_on(
        tmp_path,
        rows,
        "train.epochs=6",
        "train.batch_size=128",
        "train.patience=9",
        "data.valid_fraction=0",
    )["run"]
    common, new = crossfield.load(run).predict([{"user": 0, "item": item} for item in (0, "new")])
    assert common < 0.3 < 0.7 < new


def test_a_finished_run_frees_its_tables(tmp_path):
    gc.collect()
    gc.disable()
    try:
        before = sum(type(found) is ShardedModel for found in gc.get_objects())
        train_small(tmp_path, "model.name=fm")
        assert sum(type(found) is ShardedModel for found in gc.get_objects()) <= before
    finally:
        gc.enable()


def test_a_failed_runs_tables_are_freed_before_the_next_run(tmp_path, monkeypatch):
    models = []

    def fail(model, *_):
        assert not any(earlier() for earlier in models)
        models.append(weakref.ref(model))
        raise torch.OutOfMemoryError

    monkeypatch.setattr(ShardedModel, "train_step", fail)
    for _ in range(2):
        with contextlib.suppress(UserError):
            train_small(tmp_path, "model.name=fm")
    assert len(models) == 2


def test_a_full_gpu_is_a_mistake_to_report_and_not_to_retry(tmp_path, monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(ShardedModel, "train_step", full)
    with pytest.raises(UserError, match=r"Lower train\.batch_size"):
        train_small(tmp_path, "model.name=fm")


@pytest.mark.parametrize("compiled", [False, True], ids=["onednn", "onednn and inductor"])
def test_the_quicker_kernels_train_the_same_model(tmp_path, monkeypatch, compiled):
    recipe = "model.hidden=[8]", "model.dim=4"
    plain = trainer_scores(train_small(tmp_path, *recipe)["run"])
    monkeypatch.setattr(trainer, "pays_in_training", lambda: True)
    monkeypatch.setattr(onednn, "MIN_MULTIPLICATIONS", 0)
    quick = train_small(tmp_path, *recipe, {"train.compile": compiled})
    np.testing.assert_allclose(trainer_scores(quick["run"]), plain, atol=1e-4)
