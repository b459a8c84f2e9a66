"""Feature importance, and the notebook's inputs, on a synthetic table with planted signal."""

import json
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import polars as pl
import pytest
from mlflow import MlflowClient

import crossfield
from crossfield.jobs.inspection.run import describe_run
from crossfield.jobs.notebook.model_source import model_source
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.runs import Run

COLUMNS = {
    "y": "label",
    "strong": "categorical",
    "weak": {"role": "dense", "bucket": True},
    "direction": "vector",
    "noise": "categorical",
    "static": "dense",
}


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    random, rows = np.random.default_rng(0), 8000
    strong, noise = random.integers(6, size=(2, rows))
    weak, static, *direction = random.normal(size=(5, rows))
    y = (
        random.logistic(size=rows)
        < 4 * (strong % 2 - 0.5) + 0.6 * weak + direction[0] - direction[2]
    )
    table = pl.DataFrame(
        dict(zip(COLUMNS, [y, strong, weak, np.stack(direction, 1), noise, static], strict=True))
    )
    config = {"workdir": tmp_path_factory.mktemp("planted"), "data": {"columns": COLUMNS}}
    given = {
        "data.path": table[:6000].to_pandas(),
        "model.name": "lr",
        "train.tables.embedding.lr": 0.3,
    }
    return crossfield.train(config, given, "train.epochs=4"), table[6000:]


def test_the_informative_fields_come_first_and_noise_is_worth_nothing(planted):
    result, rows = planted
    found = crossfield.explain(result["run"], rows)
    worth, error = found["importance"], found["importance_error"]
    assert list(worth)[:3] == ["strong", "direction", "weak"]
    assert worth["weak"] > 2 * error["weak"] > 0
    assert abs(worth["noise"]) < 0.003 and abs(worth["static"]) < 0.003
    assert json.loads(Path(result["run"], "importance.json").read_text())["importance"] == worth
    client = MlflowClient(f"sqlite:///{Path(result['run']).parents[1]}/mlflow/mlflow.db")
    assert "importance.png" in [
        file.path for file in client.list_artifacts(result["mlflow_run_id"])
    ]


def test_a_vector_is_exported_and_a_wrong_length_names_its_row(planted, tmp_path):
    result, rows = planted
    assert crossfield.export(result["run"], tmp_path / "export")["onnx"]
    sent = rows[:2].to_dicts()
    with pytest.raises(UserError, match=r"Row 2: direction .* 3 numbers"):
        crossfield.load(tmp_path / "export").predict([sent[0], sent[1] | {"direction": [1, 2]}])


def test_inspect_lists_the_features_labels_and_settings(planted):
    report, text = describe_run(Run.find(planted[0]["run"]))
    assert [*report["labels"], *report["features"]] == list(COLUMNS)
    assert "tables.embedding.lr=0.3" in text
    assert len(crossfield.load(planted[0]["run"]).embeddings("strong")) == 6


def test_a_notebooks_class_is_stored_with_what_it_uses_and_nothing_else(monkeypatch):
    cells = [
        "import torch\nfrom crossfield.models.click.fm import FM\nSCALE = 2\nsecret = 'private'",
        "class Mine(FM):\n    pass",
        "def scaled(x):\n    return torch.tanh(x) * SCALE",
        "\nclass Mine(FM):\n    def forward(self, x):\n        return scaled(super().forward(x))",
    ]
    notebook = ModuleType("notebook")
    monkeypatch.setitem(sys.modules, "notebook", notebook)
    vars(notebook).update(In=cells, get_ipython=None)
    for cell in cells:
        exec(cell, vars(notebook))
    source, stored = model_source(notebook.Mine), {}
    exec(source, stored)
    assert stored["SCALE"] == 2 and "scaled" in stored["Mine"].forward.__code__.co_names
    assert "private" not in source
