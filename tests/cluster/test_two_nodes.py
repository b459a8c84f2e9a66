"""Jobs submitted to two Ray nodes on this machine, which share nothing but an S3 server."""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import psutil
import pytest
from pyarrow import fs

from jobs.environment import ROOT
from pipeline.data.synth import write_criteo
from pipeline.storage import Location
from tests.cluster.support import (
    CROSSFIELD,
    PATIENCE,
    alive,
    free_port,
    result_of,
    started,
    train_workers,
    wait_until,
)

# It hides Crossfield's `models` if it ever lands on the path.
USER_MODEL = """
import os, time
from models.lr import LR

class Gated(LR):
    def forward(self, inputs):
        if self.training and os.path.exists({gate!r}):
            time.sleep(0.2)
        return super().forward(inputs)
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

        ports = [f"--ray-port={ray_port}", f"--mlflow-port={mlflow_port}", "--cpus=1"]
        subprocess.run([*script, "up", *ports], env=environment | {"TMPDIR": head_tmp}, check=True)
        stack.callback(subprocess.run, [*script, "down"], check=True)
        head = psutil.Process(json.loads((folder / "processes.json").read_text())[0][0])
        environment["RAY_AUTH_TOKEN"] = (folder / "token").read_text()
        address = next(Path(head_tmp).glob("*/ray_current_cluster")).read_text()
        command = sys.executable, Path(__file__).with_name("second_node.py"), address, node_tmp
        node = stack.enter_context(started(*command, env=environment | {"TMPDIR": node_tmp}))
        assert node.stdout.readline() == "joined\n", node.stderr.read()

        def submit(*words, cwd=folder, **variables):
            command = CROSSFIELD, "submit", *words, "--address", f"http://127.0.0.1:{ray_port}"
            return started(*command, cwd=cwd, env=environment | variables)

        yield SimpleNamespace(
            submit=submit, s3=s3, head=head, node=node, mlflow=f"http://127.0.0.1:{mlflow_port}"
        )
        processes = [head, *head.children(recursive=True)]
    wait_until(lambda: not alive(processes))


def refusal(job):
    with job as process:
        _, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode == 2 and "Traceback" not in errors, errors
    return errors


def stored(cluster, folder):
    selector = fs.FileSelector(f"bucket/{folder}", allow_not_found=True, recursive=True)
    return [info.path for info in cluster.s3.get_file_info(selector) if info.is_file]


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


def test_a_job_loses_a_worker_and_finishes_as_one_run(cluster, tmp_path):
    gate = tmp_path / "slow"
    gate.touch()
    (tmp_path / "models.py").write_text(USER_MODEL.format(gate=str(gate)))
    (tmp_path / "job.yaml").write_text(
        "preset: criteo\nworkdir: s3://bucket/w\nmodel: {name: 'models.py:Gated'}\n"
        "train: {workers: 2, epochs: 1, batch_size: 32, checkpoint_every: 10}\n"
    )
    words = "job.yaml", "data.path=s3://bucket/log.tsv", "name=job", "--json"
    with cluster.submit(*words, cwd=tmp_path) as process:
        saved = "w/runs/job/checkpoints"
        wait_until(lambda: any("0020" in path for path in stored(cluster, saved)), process)
        on_head, on_node = train_workers(cluster.head), train_workers(cluster.node)
        assert len(on_head) == len(on_node) == 1
        assert on_head[0].environ()["TMPDIR"] != on_node[0].environ()["TMPDIR"]
        on_node[0].kill()
        gate.unlink()
        ended, log = result_of(process)

    result = ended["result"]
    assert ended["status"] == "succeeded"
    assert (result["run"], result["workers"], result["steps"]) == ("s3://bucket/w/runs/job", 2, 100)
    assert result["test"]["auc"] > 0.55
    assert len(re.findall("Restarting from the last checkpoint", log)) == 1, log
    experiments = [found["experiment_id"] for found in mlflow(cluster, "experiments")]
    (run,) = mlflow(cluster, "runs", experiment_ids=experiments)
    assert (run["info"]["run_id"], run["info"]["status"]) == (result["mlflow_run_id"], "FINISHED")
