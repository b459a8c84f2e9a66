"""The export, the MLflow model and ONNX give the trainer's scores, for every model."""

import dataclasses

import mlflow.pyfunc
import numpy as np
import pytest

import crossfield
from crossfield.models.registry import MODELS
from crossfield.pipeline.config.model import model_class
from tests.models.support import MULTI_TASK, SEQUENCE_MODELS
from tests.serving.helpers import TEST_ROWS, onnx_scorer, sigmoid, train_clicks, train_pairs
from tests.support import trainer_scores

TINY = {"dim": "4", "hidden": "[8,4]"}


def assert_every_form_scores(run, folder, rows, expected):
    assert len(rows) == TEST_ROWS and expected.std() > 1e-3
    assert crossfield.export(run, folder)["notes"] == []
    pyfunc = mlflow.pyfunc.load_model(str(folder))
    forms = {
        "run": crossfield.load(run).predict,
        "export": crossfield.load(folder).predict,
        "mlflow": lambda part: pyfunc.predict(part.to_pandas()),
        "onnx": onnx_scorer(folder),
    }
    for form, score in forms.items():
        np.testing.assert_allclose(score(rows), expected, 0, 1e-5, err_msg=form)
        alone = np.concatenate([score(rows[i]) for i in range(4)])
        np.testing.assert_allclose(alone, expected[:4], 0, 1e-5, err_msg=form)


def tiny(name):
    keys = {field.name for field in dataclasses.fields(model_class(name).Settings)}
    return [f"model.name={name}", *(f"model.{k}={v}" for k, v in TINY.items() if k in keys)]


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    return tmp_path_factory.mktemp("parity")


@pytest.mark.parametrize(
    "name", [name for name in MODELS if name not in MULTI_TASK + SEQUENCE_MODELS]
)
def test_every_model(name, workdir, tmp_path):
    task = model_class(name).task
    if task == "click":
        result, rows = train_clicks(workdir, *tiny(name))
    else:
        result, rows = train_pairs(tmp_path, name)
    outputs = trainer_scores(result["run"])
    expected = sigmoid(outputs) if task in ("click", "ranking") else outputs
    assert_every_form_scores(result["run"], tmp_path / "export", rows, expected)


def test_down_sampling_is_undone(workdir, tmp_path):
    result, rows = train_clicks(workdir, *tiny("deepfm"), "data.negative_rate=0.25")
    p = sigmoid(trainer_scores(result["run"]))
    assert_every_form_scores(result["run"], tmp_path / "export", rows, p / (p + (1 - p) / 0.25))


def test_squared_loss_gives_clipped_outputs(workdir, tmp_path):
    result, rows = train_clicks(workdir, *tiny("fm"), "train.loss=squared", "train.epochs=4")
    outputs = trainer_scores(result["run"])
    assert np.abs(outputs).max() > 1
    assert_every_form_scores(result["run"], tmp_path / "export", rows, outputs.clip(-1, 1))


def test_hashes_quantiles_and_crosses_with_lists(workdir, tmp_path):
    overrides = (
        "data.columns.user={role: categorical, hash_size: 9}",
        "data.columns.price={role: dense, scale: quantile}",
        "model.crosses=[[user,item],[place,tags]]",
        "train.tables.wide.l1=0",
    )
    result, rows = train_clicks(workdir, *tiny("wide_deep"), *overrides)
    expected = sigmoid(trainer_scores(result["run"]))
    assert_every_form_scores(result["run"], tmp_path / "export", rows, expected)
