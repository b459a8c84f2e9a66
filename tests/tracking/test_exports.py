"""Exports as logged and registered models."""

import shutil

import mlflow
import pandas as pd
import pytest

import crossfield
from crossfield.jobs.scoring.export import export
from crossfield.pipeline.config.tracking import TrackingSettings
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.runs import Run
from crossfield.pipeline.storage import Location
from crossfield.pipeline.tracking import exports
from crossfield.pipeline.tracking.store import Store
from crossfield.pipeline.tracking.sync import log_export, sync
from crossfield.pipeline.tracking.tracker import track
from tests.support import free_port, train_small
from tests.tracking.support import DATASET, new_run


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    return tmp_path_factory.mktemp("exports")


def logged_models(workdir, run_id):
    client = Store.of(TrackingSettings(), str(workdir)).client
    outputs = client.get_run(run_id).outputs.model_outputs
    return {model.name: model for model in (client.get_logged_model(o.model_id) for o in outputs)}


def test_a_registered_export_is_its_runs_model_and_outlives_its_folder(workdir, monkeypatch):
    run = Run.find(train_small(workdir, "name=first", "model.name=lr")["run"])
    with pytest.raises(UserError, match="--register takes a name"):
        export(run, Location.of(workdir / "model"), register="a/b")
    result = export(run, Location.of(workdir / "model"), register="clicks")
    assert (result["mlflow"]["name"], result["mlflow"]["version"]) == ("clicks", 1)
    run_id = sync("first", str(workdir))["first"]
    (model,) = logged_models(workdir, run_id).values()
    assert (model.model_id, model.status) == (result["mlflow"]["model_id"], "READY")

    shutil.rmtree(workdir / "model")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", Store.of(TrackingSettings(), str(workdir)).uri)
    (version,) = mlflow.MlflowClient().search_model_versions("name = 'clicks'")
    assert version.run_id == run_id
    rows = pd.read_csv(workdir / "small.csv", nrows=20)
    scores = mlflow.pyfunc.load_model("models:/clicks/1").predict(rows)
    assert scores == pytest.approx(crossfield.load(run.folder.uri).predict(rows), abs=1e-6)


def test_sync_sends_the_exports_that_are_still_there_and_no_copy_of_a_large_one(
    workdir, monkeypatch
):
    monkeypatch.setattr(exports, "LARGEST_COPIED", 100)
    run, settings = new_run(workdir, "tracking.enabled=false", name="untracked")
    with track(run, settings, DATASET):
        pass
    for name, size in {"small": 10, "large": 1000, "replaced": 10}.items():
        record = Location.of(workdir / name / "export.json")
        record.write_bytes(bytes(size))
        assert log_export(run, record, None) is None
    record.write_bytes(b"another run's")
    models = logged_models(workdir, sync("untracked", str(workdir))["untracked"])
    client = Store.of(TrackingSettings(), str(workdir)).client
    files = {name: client.list_logged_model_artifacts(m.model_id) for name, m in models.items()}
    assert {name: len(listed) for name, listed in files.items()} == {"small": 1, "large": 0}
    assert models["large"].tags["folder"] == str(workdir / "large")


def test_an_unreachable_server_is_named_with_the_way_to_send_later(tmp_path):
    uri = f"tracking.uri=http://127.0.0.1:{free_port()}"
    run, settings = new_run(tmp_path, uri, "tracking.enabled=false")
    with track(run, settings, DATASET):
        pass
    (record := Location.of(tmp_path / "model/export.json")).write_bytes(b"{}")
    with pytest.raises(UserError, match=f"export is whole.*crossfield sync {run.folder}"):
        log_export(run, record, "clicks")
    assert [note.register_as for note in exports.exports_of(run.folder)] == ["clicks"]
