"""The same config gives the same model on any number of workers, under any sharding."""

import itertools

import numpy as np
import pytest

from crossfield.jobs.training.job import train
from crossfield.pipeline.embedding import planning
from crossfield.pipeline.errors import UserError
from tests.support import (
    as_torchrun,
    assert_sharded,
    small_settings,
    train_on_ranks,
    train_small,
    trainer_scores,
)

L2 = "train.tables.embedding.l2=0.01"
PLAIN_DEEP = [
    "model.dropout=0",
    "model.batch_norm=false",
    "model.hidden=[16,8]",
    "train.max_steps=10",
]
TEN_STEPS = [*PLAIN_DEEP, "train.epochs=2", "train.eval_every=10", L2]


def assert_same_model(tmp_path, workers, overrides, sharding="auto"):
    alone = train_small(tmp_path, *overrides)
    spread = train_on_ranks(
        small_settings(tmp_path, *overrides, f"train.sharding={sharding}"), workers
    )
    expected = trainer_scores(alone["run"])
    assert expected.std() > 1e-3
    np.testing.assert_allclose(trainer_scores(spread["run"]), expected, atol=1e-4, rtol=0)
    assert spread["test"]["logloss"] == pytest.approx(alone["test"]["logloss"], abs=1e-5)
    assert (spread["workers"], spread["steps"]) == (workers, alone["steps"])
    if sharding != "auto":
        assert_sharded(spread, sharding)
    return spread


@pytest.mark.parametrize("sharding", ["table_wise", "row_wise", "column_wise", "data_parallel"])
def test_each_sharding(tmp_path, sharding):
    overrides = ["model.name=deepfm", *TEN_STEPS]
    if sharding == "column_wise":
        overrides.append("train.tables.embedding.name=adagrad")
    assert_same_model(tmp_path, 2, overrides, sharding)


def train_with_every_sharding(settings):
    """The planner seldom mixes on a CPU, so steer it. Every rank applies the first one's plan."""
    constraints, kinds = planning._constraints, itertools.cycle(planning.SHARDINGS)

    def steered(pack, stored, train_settings, *rest):
        kind = train_settings.model_copy(update={"sharding": next(kinds)})
        return constraints(pack, stored, kind, *rest)

    planning._constraints = steered
    return train(settings)


def test_a_mix_of_shardings(tmp_path):
    overrides = ["model.name=fm", "model.dim=15", "train.tables.embedding.name=adagrad", L2]
    settings = small_settings(tmp_path, *overrides)
    spread = as_torchrun(3, settings, train_with_every_sharding, settings)
    assert {table["sharding"] for table in spread["tables"]} == set(planning.SHARDINGS)
    expected = trainer_scores(train_small(tmp_path, *overrides)["run"])
    np.testing.assert_allclose(trainer_scores(spread["run"]), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("model", "sharding"),
    [("wide_deep", "auto")] + [(m, "table_wise") for m in ("wide_deep", "fnn", "fcn")],
)
def test_other_families(tmp_path, model, sharding):
    plain = {"fnn": ["model.dropout=0"], "fcn": ["model.dropout=0"]}.get(model, PLAIN_DEEP)
    overrides = [f"model.name={model}", *plain, "train.max_steps=6", L2]
    assert_same_model(tmp_path, 2, overrides, sharding)


@pytest.mark.parametrize("sharding", ["table_wise", "row_wise", "data_parallel"])
def test_fewer_tables_than_ranks_and_a_last_batch_of_one_row(tmp_path, sharding):
    ignored = [f"data.columns.{name}.role=ignored" for name in ("place", "price", "tags", "topics")]
    ignored += ["data.columns.count=ignored", "data.columns.clicked=ignored"]
    overrides = ["model.name=fm", *ignored, "train.batch_size=333", "train.epochs=2"]
    spread = assert_same_model(tmp_path, 3, overrides, sharding)
    assert spread["rows"]["train"] % 333 == 1
    assert len(spread["tables"]) == 2


def test_batch_norm_statistics_are_shared_before_evaluating(tmp_path):
    """Else each rank's test rows would be scored by another model than the saved one."""
    from sklearn.metrics import log_loss

    settings = small_settings(
        tmp_path, "model.batch_norm=true", "train.batch_size=333", "train.epochs=3"
    )
    result = train_on_ranks(settings, 2)
    labels = [int(line[0]) for line in (tmp_path / "small.csv").read_text().splitlines()[-125:]]
    probabilities = 1 / (1 + np.exp(-trainer_scores(result["run"]).astype(float)))
    assert result["test"]["logloss"] == pytest.approx(log_loss(labels, probabilities), abs=1e-6)


def test_column_wise_with_rowwise_adagrad_is_refused_before_there_is_a_run(tmp_path):
    with pytest.raises(UserError, match="row-wise Adagrad"):
        train_small(
            tmp_path, "train.sharding=column_wise", "train.tables.embedding.name=rowwise_adagrad"
        )
    assert not (tmp_path / "runs").exists()
