"""Defaults hold up as the fields grow, most of which are noise."""

import numpy as np
import polars as pl
import pytest

from crossfield.jobs.training.job import train
from crossfield.pipeline.config.load import load_settings, task_defaults
from crossfield.pipeline.config.model import model_settings


def columns(count):
    return {"y": "label", **{f"f{number}": "categorical" for number in range(count)}}


def test_deepfm_beats_a_constant_with_5_informative_fields_of_200(tmp_path):
    random = np.random.default_rng(0)
    values = random.integers(4, size=(6000, 200))
    logits = (values[:, :5] - 1.5).sum(axis=1) * 0.6 - 1
    labels = random.random(6000) < 1 / (1 + np.exp(-logits))
    table = pl.DataFrame(np.column_stack([labels, values]), list(columns(200)))
    table.write_parquet(tmp_path / "wide.parquet")
    config = {
        "workdir": str(tmp_path),
        "data": {"path": str(tmp_path / "wide.parquet"), "columns": columns(200)},
        "model": {"hidden": [64]},
        "train": {"batch_size": 64, "epochs": 2},
        "tracking": {"enabled": False},
    }
    rate = labels[-600:].mean()
    constant = -rate * np.log(rate) - (1 - rate) * np.log(1 - rate)
    assert train(load_settings(config))["test"]["logloss"] < 0.95 * constant


@pytest.mark.parametrize(("count", "rate"), [(3, 0.05), (19, 0.05), (20, 0.02), (1000, 0.0015)])
def test_the_rate_follows_the_feature_columns_unless_it_is_set(count, rate):
    config = {"data": {"columns": columns(count) | {"note": "ignored"}}}
    assert load_settings(config).train.tables["embedding"].lr == rate
    assert load_settings(config, ["train.tables.embedding.lr=1"]).train.tables["embedding"].lr == 1


def test_every_layer_is_valid_for_the_models_that_it_names():
    for least, layer in task_defaults("click")["from_features"].items():
        for name in layer.get("models", {}):
            config = {"data": {"columns": columns(int(least))}, "model": {"name": name}}
            options = vars(model_settings(load_settings(config).model))
            assert options.items() >= layer["models"][name].get("model", {}).items()
