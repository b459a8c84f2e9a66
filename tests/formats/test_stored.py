"""What each format version stored still opens, and means the same. The rows are synthetic."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import polars as pl
import pytest

import crossfield
from crossfield.pipeline.data import hiding
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.tracking.sync import sync
from tests.formats.readings import (
    READINGS,
    dataset_contents,
    dataset_of,
    raw_rows,
    run_in,
    scores,
    unpacked,
)


@pytest.fixture(params=sorted(Path(__file__).parent.glob("v*.zip")), ids=lambda path: path.stem)
def archive(request):
    return request.param


@pytest.fixture
def folder(archive, tmp_path):
    return unpacked(archive, tmp_path)


@pytest.mark.parametrize("name", READINGS)
def test_it_reads_as_recorded(archive, folder, name, monkeypatch):
    if archive.stem == "v1":  # whose further training was recorded with no stand-ins
        monkeypatch.setattr(hiding, "ENOUGH_UNSEEN", 0)
    found = READINGS[name](folder)
    expected = json.loads(archive.with_suffix(".json").read_text())[name]
    assert found.keys() == expected.keys()
    for key, value in expected.items():
        exact = not any(isinstance(v, float) for v in np.ravel(np.array(value, object)))
        assert found[key] == (value if exact else pytest.approx(value, rel=1e-4, abs=1e-5)), key


def test_stored_ids_stand_for_the_raw_values(folder):
    contents, dataset = dataset_contents(folder, "clicks"), dataset_of(folder, "clicks")
    raw = raw_rows(folder, "clicks.csv")[:-1].tail(dataset.rows("test"))  # the last is malformed
    assert dataset.manifest.rejected_rows == 1
    assert contents["test/labels"] == list(map(float, raw["label"]))
    assert [contents["user"][id_] for id_ in contents["test/user/ids"]] == list(raw["user"])
    clicked = "|".join(filter(None, raw["clicked"])).split("|")
    assert [contents["item"][id_] for id_ in contents["test/clicked/ids"]] == clicked


@pytest.mark.parametrize("export", ["fp32", "int8"])
def test_the_stored_graph_scores_stored_rows_as_the_export_scores_raw_ones(folder, export):
    (file,) = dataset_of(folder, "clicks").files("test")
    shard, inputs = pl.read_parquet(file.uri), {}
    session = onnxruntime.InferenceSession(folder / "exports" / export / "model.onnx")
    for wanted in session.get_inputs():
        column = shard[wanted.name.replace("lengths/", "ids/")]
        if wanted.name.startswith("lengths/"):
            column = column.list.len()
        elif column.dtype == pl.List:
            column = column.explode().drop_nulls()
        inputs[wanted.name] = column.to_numpy().astype("int64" if "int" in wanted.type else "f4")
    raw = raw_rows(folder, "clicks.csv")[:-1].tail(len(shard))
    expected = crossfield.load(folder / "exports" / export).predict(raw)
    assert session.run(["score"], inputs)[0] == pytest.approx(expected, abs=1e-5)


def test_the_journal_rebuilds_its_mlflow_run(folder):
    from mlflow import MlflowClient

    run_id = sync("clicks", str(folder))["clicks"]
    run = MlflowClient(f"sqlite:///{folder}/mlflow/mlflow.db").get_run(run_id)
    assert (run.info.run_name, run.info.status) == ("clicks", "FINISHED")
    assert run.data.params["train.workers"] == "2"
    assert run.data.metrics["test/auc"] == run_in(folder, "clicks").result()["test"]["auc"]


@pytest.mark.parametrize(
    ("model", "record"),
    [
        ("runs/clicks", "run.json"),
        ("runs/clicks", "checkpoint.json"),
        ("exports/fp32", "export.json"),
        ("runs/clicks", "encoding.json"),
    ],
)
def test_a_later_version_is_refused(folder, model, record):
    for file in (folder / model).rglob(record):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 99}))
    with pytest.raises(UserError, match="Upgrade Crossfield"):
        scores(folder, model)
