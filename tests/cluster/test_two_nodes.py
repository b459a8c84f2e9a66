"""Jobs submitted to two Ray nodes on this machine, which share nothing but an S3 server."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import psutil
import pytest
from pyarrow import fs

import crossfield
from crossfield.jobs.scoring.predict import predict as predict_file
from crossfield.pipeline import storage
from crossfield.pipeline.data.synth import write_criteo
from crossfield.pipeline.runs import Run
from crossfield.pipeline.storage import Location
from tests.cluster.support import (
    CROSSFIELD,
    PATIENCE,
    alive,
    result_of,
    started,
    train_workers,
    wait_until,
)
from tests.docs.pages import ROOT
from tests.support import free_port

# Saved as models.py, which would hide Crossfield's `models` if it ever landed on the path.
USER_MODELS = """
import os, time
import torch.distributed as dist
from crossfield.models.click.lr import LR
from crossfield.pipeline.errors import UserError

class Slowed(LR):
    def forward(self, inputs):
        time.sleep(0.2 * os.path.exists({slow!r}))
        return super().forward(inputs)

class Located(LR):
    def forward(self, inputs):
        if not dist.is_initialized():
            time.sleep(0.5)
            open(os.path.join(os.environ["TMPDIR"], "scored"), "a").close()
        return super().forward(inputs)

class Mistaken(LR):
    def forward(self, inputs):
        if dist.get_rank() == 1:
            raise UserError("Only one worker sees this mistake.")
        return super().forward(inputs)
"""
SMALL_PIECES = """
from crossfield.jobs.cli import main
from crossfield.jobs.scoring import predict
predict.RAY_BYTES, predict.PIECE_BYTES = 0, 100_000
main()
"""
CONFIG = """
preset: criteo
workdir: s3://bucket/w
data: {path: s3://bucket/log.tsv}
train: {workers: 2, epochs: 1, batch_size: 32, checkpoint_every: 10}
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    from moto.server import ThreadedMotoServer

    folder = tmp_path_factory.mktemp("cluster")
    s3_port, ray_port, mlflow_port = free_port(), free_port(), free_port()
    environment = os.environ | {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{s3_port}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_worker_niceness": "0",
    }
    script = [sys.executable, ROOT / "infra" / "local_cluster.py", f"--folder={folder}"]
    with contextlib.ExitStack() as stack:
        head_tmp, node_tmp = (stack.enter_context(tempfile.TemporaryDirectory()) for _ in "ab")
        stack.enter_context(patch.dict(os.environ, environment))
        server = ThreadedMotoServer("127.0.0.1", s3_port, verbose=False)
        server.start()
        stack.callback(server.stop)
        s3 = fs.S3FileSystem(
            access_key="test",
            secret_key="test",
            region="us-east-1",
            endpoint_override=environment["AWS_ENDPOINT_URL"],
            allow_bucket_creation=True,
        )
        s3.create_dir("bucket")
        write_criteo(Location.of(folder / "log.tsv"), rows=4000)
        with s3.open_output_stream("bucket/log.tsv") as stream:
            stream.write((folder / "log.tsv").read_bytes())

        (folder / "models.py").write_text(USER_MODELS.format(slow=str(folder / "slow")))
        (folder / "job.yaml").write_text(CONFIG)

        ports = [f"--ray-port={ray_port}", f"--mlflow-port={mlflow_port}", "--cpus=1"]
        subprocess.run([*script, "up", *ports], env=environment | {"TMPDIR": head_tmp}, check=True)
        stack.callback(subprocess.run, [*script, "down"], check=True)
        head = psutil.Process(json.loads((folder / "processes.json").read_text())[0][0])
        environment["RAY_AUTH_TOKEN"] = (folder / "token").read_text()
        address = next(Path(head_tmp).glob("*/ray_current_cluster")).read_text()
        command = sys.executable, Path(__file__).with_name("second_node.py"), address, node_tmp
        node = stack.enter_context(started(*command, env=environment | {"TMPDIR": node_tmp}))
        assert node.stdout.readline() == "joined\n", node.stderr.read()

        def submit(*words, **variables):
            command = CROSSFIELD, "submit", *words, "--address", f"http://127.0.0.1:{ray_port}"
            return started(*command, cwd=folder, env=environment | variables)

        mlflow_url = f"http://127.0.0.1:{mlflow_port}"
        yield SimpleNamespace(
            submit=submit,
            on_head=environment | {"RAY_ADDRESS": address, "TMPDIR": head_tmp},
            s3=s3,
            head=head,
            node=node,
            disks=[Path(head_tmp), Path(node_tmp)],
            mlflow=mlflow_url,
            slow=folder / "slow",
        )
        processes = [head, *head.children(recursive=True)]
    wait_until(lambda: not alive(processes))
    assert "Draining" not in (folder / "ray.log").read_text()  # which would leave Ray's files


def refusal(job):
    with job as process:
        _, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode == 2 and "Traceback" not in errors, errors
    return errors


def last_checkpoint(cluster):
    selector = fs.FileSelector("bucket/w/runs/job/checkpoints/main", allow_not_found=True)
    steps = [int(info.base_name.partition("-")[2]) for info in cluster.s3.get_file_info(selector)]
    return max(steps, default=0)


def mlflow(cluster, what, **query):
    request = urllib.request.Request(
        f"{cluster.mlflow}/api/2.0/mlflow/{what}/search",
        json.dumps(query | {"max_results": 100}).encode(),
        {"Content-Type": "application/json"},
    )
    with urllib.request.urlopen(request) as response:
        return json.load(response)[what]


def test_a_wrong_token_is_refused(cluster):
    assert "needs its token" in refusal(cluster.submit("criteo", RAY_AUTH_TOKEN="wrong"))


def test_a_workdir_that_one_node_cannot_see_is_refused_before_preparation(cluster):
    # Every process has its own /proc/self, as every machine has its own disk.
    words = "prepare", "criteo", "data.path=s3://bucket/log.tsv", "workdir=/proc/self/cwd/w"
    errors = refusal(cluster.submit(*words))
    assert "cannot see the workdir" in errors and "Counting" not in errors


def test_a_mistake_in_one_worker_is_one_message_and_no_restart(cluster):
    words = "job.yaml", "model.name=models.py:Mistaken", "tracking.enabled=false"
    errors = refusal(cluster.submit(*words))
    assert errors.count("Only one worker sees this mistake.") == 1 and "Restarting" not in errors


def test_both_nodes_score_a_file_as_one_process_does(cluster, tmp_path, monkeypatch):
    storage._remote_file_system.cache_clear()  # of any other server's bucket of this name
    own = f"model.name={cluster.slow.with_name('models.py')}:Located"
    places = "data.path=s3://bucket/log.tsv", "workdir=s3://bucket/w"
    run = crossfield.train("criteo", own, *places, "train.max_steps=5", "tracking.enabled=false")[
        "run"
    ]
    predict = "predict", run, "s3://bucket/log.tsv", "--out", tmp_path / "scores.csv", "--json"
    with started(sys.executable, "-c", SMALL_PIECES, *predict, env=cluster.on_head) as process:
        assert result_of(process)[0]["on_ray"]
    assert all((disk / "scored").exists() for disk in cluster.disks)
    spread = np.loadtxt(tmp_path / "scores.csv", skiprows=1)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    alone = Location.of(tmp_path / "alone.csv")
    predict_file(Run.find(run), "s3://bucket/log.tsv", alone, on_ray=False)
    np.testing.assert_allclose(spread, np.loadtxt(alone.uri, skiprows=1), atol=1e-6)


def test_a_job_loses_a_worker_then_a_node_and_finishes_as_one_run(cluster):
    cluster.slow.touch()
    words = "job.yaml", "model.name=models.py:Slowed", "train.min_workers=1", "name=job", "--json"
    with cluster.submit(*words) as process:
        wait_until(lambda: last_checkpoint(cluster) >= 20, process)
        (on_head,), (on_node,) = train_workers(cluster.head), train_workers(cluster.node)
        assert on_head.environ()["TMPDIR"] != on_node.environ()["TMPDIR"]
        on_node.kill()
        lost_at = last_checkpoint(cluster)
        wait_until(lambda: last_checkpoint(cluster) > lost_at + 10, process)
        assert train_workers(cluster.node)
        for member in [cluster.node, *cluster.node.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
        cluster.slow.unlink()
        ended, log = result_of(process)

    result = ended["result"]
    assert ended["status"] == "succeeded"
    assert (result["run"], result["workers"], result["steps"]) == ("s3://bucket/w/runs/job", 1, 100)
    assert result["test"]["auc"] > 0.55
    assert log.count("Restarting from the last checkpoint") == 2, log
    experiments = [found["experiment_id"] for found in mlflow(cluster, "experiments")]
    (run,) = mlflow(cluster, "runs", experiment_ids=experiments)
    assert (run["info"]["run_id"], run["info"]["status"]) == (result["mlflow_run_id"], "FINISHED")
