import base64
import contextlib
import json
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from unittest.mock import patch
from urllib.request import urlopen

import psutil
import pytest

from crossfield.pipeline.errors import UserError
from crossfield.pipeline.events import Evaluated
from crossfield.pipeline.ownership import owning
from crossfield.pipeline.storage import Location
from crossfield.pipeline.tracking import session
from crossfield.pipeline.tracking.abandoned import end_abandoned
from crossfield.pipeline.tracking.journal import FILE_NAME, Journal, read_journal
from crossfield.pipeline.tracking.publisher import Publisher
from crossfield.pipeline.tracking.store import Store
from crossfield.pipeline.tracking.sync import sync
from crossfield.pipeline.tracking.tracker import track
from tests.cluster.support import alive, wait_until
from tests.tracking.support import DATASET, DIAGONAL, new_run, play_stage


@pytest.fixture(scope="module")
def tracked(tmp_path_factory):
    """Two jobs that start a new database together; the second fails."""
    workdir = tmp_path_factory.mktemp("tracked")

    def job(name):
        run, settings = new_run(workdir, "model.dim=8", name=name)
        with contextlib.suppress(ValueError), track(run, settings, DATASET) as tracker:
            play_stage(tracker, "fm")
            if name == "broken":
                raise ValueError("no good")
            play_stage(tracker)
        return tracker.mlflow_run_id

    with ThreadPoolExecutor() as pool:
        ids = list(pool.map(job, ["good", "broken"]))
    return workdir, Store.of(new_run(workdir)[1].tracking, str(workdir)).client, *ids


def steps(client, run_id):
    return sorted(point.step for point in client.get_metric_history(run_id, "train/loss"))


def test_a_run_has_its_settings_data_curves_and_plots(tracked):
    _, client, good, _ = tracked
    run = client.get_run(good)
    assert (run.info.run_name, run.info.status) == ("good", "FINISHED")
    assert (run.data.params["model.dim"], run.data.params["seed"]) == ("8", "0")
    assert run.inputs.dataset_inputs[0].dataset.digest == "abc123"
    assert (run.data.metrics["valid_best/auc"], run.data.metrics["test/auc"]) == (0.7, 0.6)
    assert steps(client, good) == [1, 2, 3]
    artifacts = {file.path for file in client.list_artifacts(good)}
    assert artifacts >= {"settings.yaml", "sharding-plan.yaml", "test-curves.png"}


def test_each_feature_is_a_short_parameter_and_the_list_has_model_and_label(tracked):
    workdir, client, good, _ = tracked
    run, settings = new_run(
        workdir, "model.dim=8", "tracking.enabled=false", "data.columns.C1.hash_size=9", name="c1"
    )
    with track(run, settings, DATASET):
        pass
    first, second = (client.get_run(id_).data for id_ in (good, sync("c1", str(workdir))["c1"]))
    assert dict(second.params.items() - first.params.items()) == {
        "data.columns.C1": "categorical, hash_size=9",
        "tracking.enabled": "false",
    }
    assert first.params["data.columns.I1"] == "dense, bucket, scale=log"
    assert "null" not in first.params.values() and max(map(len, first.params.values())) < 200
    assert (first.tags["model"], first.tags["label"]) == ("deepfm", "label")


def test_each_target_has_its_metrics_and_plot_whatever_its_name(tracked):
    workdir, client, *_ = tracked
    names = ["clicked", "cost ($)", "cost [$]", "../$a/b$"]
    metrics = {f"targets/{name}/auc": number for number, name in enumerate(names)}
    details = {"targets": {name: {"curves": {"roc": DIAGONAL}} for name in names}}
    run, settings = new_run(workdir, "tracking.enabled=false", name="targets")
    with track(run, settings, DATASET) as tracker:
        tracker(Evaluated("main", 1, "test", metrics, details=details))
    run_id = sync("targets", str(workdir))["targets"]
    logged = client.get_run(run_id).data.metrics
    assert logged["test/targets/clicked/auc"] == 0 and sorted(logged.values()) == [0, 1, 2, 3]
    plots = {file.path for file in client.list_artifacts(run_id)} - {"settings.yaml"}
    assert "test-curves-clicked.png" in plots and len(plots) == 4


def test_a_deleted_experiment_stays_deleted_and_tracking_goes_on(tracked):
    workdir, client, *_ = tracked
    overrides = ("tracking.enabled=false", "tracking.experiment=doomed")
    run, settings = new_run(workdir, *overrides, name="doomed")
    publisher, deleted = Publisher(Store.of(settings.tracking, settings.workdir), run.folder), []
    with track(run, settings, DATASET) as tracker:
        for step in (1, 2):
            publisher.send()
            deleted.append(publisher.run_id)
            client.delete_experiment(publisher.experiment_id)
            play_stage(tracker, steps=(step,))
    publisher.send()
    (found,) = client.search_runs([client.get_experiment_by_name("doomed").experiment_id])
    assert (found.info.status, steps(client, found.info.run_id)) == ("FINISHED", [1, 2])
    assert {client.get_run(run_id).info.lifecycle_stage for run_id in deleted} == {"deleted"}


def test_a_run_whose_owner_and_sender_died_is_ended_and_a_live_one_is_not(tracked):
    workdir, client, *_ = tracked
    run, settings = new_run(workdir, "tracking.enabled=false", name="lost")
    store = Store.of(settings.tracking, settings.workdir)
    with track(run, settings, DATASET) as tracker:
        with owning(run.folder):
            play_stage(tracker)
            run_id = sync("lost", str(workdir))["lost"]
            experiments = [client.get_run(run_id).info.experiment_id]
            end_abandoned(store, Location.of(workdir), experiments)
        end_abandoned(store, Location("/another/workdir"), experiments)
        assert client.get_run(run_id).info.status == "RUNNING"
        end_abandoned(store, Location.of(workdir), experiments)
        assert client.get_run(run_id).info.status == "KILLED"


KILLED_JOB = """
import sys
from tests.tracking.support import DATASET, new_run, play_stage
from crossfield.pipeline.tracking.tracker import track

with track(*new_run(sys.argv[1], name="killed"), DATASET) as tracker:
    play_stage(tracker)
    print(flush=True)
    input()
"""


def test_a_killed_jobs_sender_sends_the_rest_and_marks_it(tracked):
    workdir, client, good, _ = tracked
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    experiments, named = [client.get_run(good).info.experiment_id], "run_name = 'killed'"
    with subprocess.Popen([sys.executable, "-c", KILLED_JOB, workdir], **pipes) as job:
        job.stdout.readline()
        (sender,) = psutil.Process(job.pid).children()
        wait_until(lambda: client.search_runs(experiments, named), job)
        job.kill()
    wait_until(lambda: not alive([sender]))
    (run,) = client.search_runs(experiments, named)
    assert (run.info.status, steps(client, run.info.run_id)) == ("KILLED", [1, 2, 3])


def test_a_stage_is_a_nested_run_and_a_failure_is_marked(tracked):
    _, client, _, broken = tracked
    run = client.get_run(broken)
    assert (run.info.status, run.data.tags["error"]) == ("FAILED", "ValueError: no good")
    nested = f"tags.`mlflow.parentRunId` = '{broken}'"
    (stage,) = client.search_runs([run.info.experiment_id], nested)
    assert (stage.info.run_name, stage.info.status) == ("broken: pre-training fm", "FINISHED")


def test_sync_sends_a_stopped_and_resumed_run_once(tracked):
    workdir, client, *_ = tracked
    run, settings = new_run(workdir, "tracking.enabled=false", name="later")
    with pytest.raises(KeyboardInterrupt), track(run, settings, DATASET) as tracker:
        play_stage(tracker)
        raise KeyboardInterrupt
    assert tracker.mlflow_run_id is None
    run_id = sync("later", str(workdir))["later"]
    assert client.get_run(run_id).info.status == "KILLED"

    run, settings = new_run(workdir, "tracking.enabled=false", "train.epochs=99", name="later")
    with track(run, settings, DATASET) as tracker:
        play_stage(tracker, steps=(4, 5))
    assert sync(None, str(workdir))["later"] == run_id
    found = client.get_run(run_id)
    assert (found.info.status, found.data.tags["changed.train.epochs"]) == ("FINISHED", "99")
    assert steps(client, run_id) == [1, 2, 3, 4, 5]


def test_metrics_and_status_do_not_wait_for_artifacts(tracked):
    workdir, client, *_ = tracked
    run, settings = new_run(workdir, "tracking.enabled=false", name="no-artifacts")
    with track(run, settings, DATASET) as tracker:
        play_stage(tracker)
    store = Store.of(settings.tracking, settings.workdir)
    publisher = Publisher(store, run.folder)
    with patch.object(store.client, "log_artifact", side_effect=OSError), pytest.raises(OSError):
        publisher.send()
    assert client.get_run(publisher.run_id).info.status == "FINISHED"
    assert steps(client, publisher.run_id) == [1, 2, 3]
    publisher.send()
    assert len(client.list_artifacts(publisher.run_id)) == 4


def test_sync_names_the_database_and_tries_it_once(tracked, tmp_path, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: pytest.fail("It waited to try again."))
    (tmp_path / "folder.db").mkdir()
    notices, uri = [], f"sqlite:///{tmp_path}/folder.db"
    with pytest.raises(UserError, match="unable to open database file"):
        sync("good", str(tracked[0]), uri, notices.append)
    assert [notice.text for notice in notices] == [f"Sending good to {uri}"]


def test_the_ui_opens_on_the_runs(tracked):
    workdir, client, good, _ = tracked
    command = [Path(sys.executable).with_name("crossfield"), "ui", f"--workdir={workdir}"]
    with subprocess.Popen([*command, "--port=0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[3]
            page = urlopen(url).read().decode()
            run = json.load(urlopen(f"{url}/api/2.0/mlflow/runs/get?run_id={good}"))["run"]
        finally:
            server.terminate()
    assert url.startswith("http://127.0.0.1:") and run["info"]["run_name"] == "good"
    assert f'"experiment": "{client.get_run(good).info.experiment_id}"' in page
    assert all(name in page for name in ("metrics.`test/auc`", "tags.`model`", "tags.`label`"))


def test_a_refusing_server_gets_the_credentials_and_nothing_else_does(tmp_path, caplog):
    logins = []

    class Refuse(BaseHTTPRequestHandler):
        def do_GET(self):
            logins.append(base64.b64decode(self.headers["Authorization"].split()[1]))
            self.send_error(503)

    with HTTPServer(("127.0.0.1", 0), Refuse) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        uri = f"http://ann:hunter2%21@127.0.0.1:{server.server_port}"
        run, settings = new_run(tmp_path, f"tracking.uri={uri}")
        with track(run, settings, DATASET) as tracker:
            play_stage(tracker)
            arguments = str([child.cmdline() for child in psutil.Process().children()])
        server.shutdown()
    assert set(logins) == {b"ann:hunter2!"} and tracker.mlflow_run_id is None
    assert f"crossfield sync {run.folder}" in caplog.text and "sender" in arguments
    saved = "".join(file.read_text() for file in tmp_path.rglob("*") if file.is_file())
    assert "hunter2" not in saved + caplog.text + arguments


def test_a_hung_server_is_waited_for_once(tmp_path, caplog, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as hung:
        uri = f"tracking.uri=http://127.0.0.1:{hung.getsockname()[1]}"
        with session.tracking_session(new_run(tmp_path, uri)[1]):
            for name, patience in (("first", 0.2), ("second", 600)):
                monkeypatch.setattr(session, "SERVER_PATIENCE", patience)
                run, settings = new_run(tmp_path, uri, name=name)
                with track(run, settings, DATASET) as tracker:
                    play_stage(tracker)
    assert caplog.text.count("no answer in time") == 2
    assert read_journal(run.folder)[0][-1]["status"] == "finished"


JOB = """
from crossfield.pipeline.config.settings import Settings
from crossfield.pipeline.tracking.session import tracking_session

with tracking_session(Settings()) as session:
    session._news.acquire()
    session._news.wait_for(lambda: session._loaded or session._exited)
    print(session._loaded, flush=True)
    input()
"""


def test_the_sender_ignores_the_users_modules_and_dies_with_a_killed_job(tmp_path):
    for name in ("models.py", "pipeline.py", "mlflow.py"):
        (tmp_path / name).write_text("raise SystemExit")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-P", "-c", JOB], cwd=tmp_path, **pipes) as job:
        assert job.stdout.readline() == b"True\n"
        (sender,) = psutil.Process(job.pid).children()
        job.kill()
    psutil.wait_procs([sender], timeout=5)
    assert not alive([sender])


def test_a_torn_line_is_dropped_and_a_later_format_refused(tmp_path):
    run, _ = new_run(tmp_path)
    Journal(run.folder).write("Opened", key="first")
    with open((run.folder / FILE_NAME).uri, "a") as stream:
        stream.write('{"kind": "Trai')
    journal = Journal(run.folder)
    journal.write("Closed")
    assert journal.key == "first"
    assert [record["kind"] for record in read_journal(run.folder)[0]] == ["Opened", "Closed"]
    journal.write("Opened", format_version=99)
    with pytest.raises(UserError, match="Upgrade Crossfield"):
        read_journal(run.folder)
