"""The real command line, from a folder whose own modules have the names of Crossfield's."""

import os
import signal
import sqlite3
import sys

import pytest

from crossfield.pipeline.checkpoints.store import saved_checkpoints
from crossfield.pipeline.data.synth import write_criteo
from crossfield.pipeline.runs import Run
from crossfield.pipeline.storage import Location
from tests.cluster.support import (
    CROSSFIELD,
    PATIENCE,
    TINY_MODEL,
    alive,
    result_of,
    started,
    wait_until,
)

TRAIN = [CROSSFIELD, "train", "criteo", "data.path=log.tsv", *TINY_MODEL]
# As in a container that may use 2 of its host's 64 cores.
UNDER_A_QUOTA = """
import os, pathlib
from crossfield.jobs.cli import main
from crossfield.pipeline import machine
os.process_cpu_count = os.cpu_count = lambda: 64
machine.CGROUPS, machine.MEMBERSHIP = pathlib.Path(), pathlib.Path("none")
pathlib.Path("cpu.max").write_text("200000 100000")
main()
"""
ENDLESS = [
    *("train.epochs=10000", "train.patience=10000", "train.eval_every=10000"),
    *("train.checkpoint_every=5", "tracking.enabled=false"),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("user")
    (folder / "pipeline").mkdir()
    for module in ("models.py", "jobs.py", "pipeline/__init__.py"):
        (folder / module).write_text("raise SystemExit('the wrong module was imported')")
    write_criteo(Location.of(folder / "log.tsv"), rows=3000)
    return folder


def test_one_worker_and_two_under_a_cpu_quota_train_the_same_tracked_model(folder):
    results, short = {}, ["train.batch_size=256", "train.epochs=1", "--json"]
    for workers, program in {1: [CROSSFIELD], 2: [sys.executable, "-c", UNDER_A_QUOTA]}.items():
        with started(
            *program, *TRAIN[1:], *short, f"train.workers={workers}", cwd=folder
        ) as process:
            results[workers], errors = result_of(process)
        assert results[workers]["workers"] == workers
        assert not any(noise in errors.lower() for noise in ("warn", "pid=", "gloo")), errors
    assert results[1]["test"]["auc"] > 0.6
    assert results[2]["test"] == pytest.approx(results[1]["test"], abs=1e-3)

    with sqlite3.connect(folder / "workdir" / "mlflow" / "mlflow.db") as database:
        runs = dict(database.execute("select run_uuid, status from runs"))
    assert runs == {result["mlflow_run_id"]: "FINISHED" for result in results.values()}

    predict = CROSSFIELD, "predict", results[2]["run"], "log.tsv", "--out", "scores.csv", "--json"
    with started(*predict, cwd=folder) as process:
        result_of(process)
    _, *scores = (folder / "scores.csv").read_text().split()
    assert len(scores) == 3000 and all(0 < float(score) < 1 for score in scores)


def test_what_other_code_prints_stays_out_of_the_json(folder):
    (folder / "noisy.py").write_text(
        "from crossfield.models.click.lr import LR as Net\nprint('loaded')"
    )
    settings = "data.path=log.tsv", "model.name=noisy.py:Net", "tracking.enabled=false"
    command = CROSSFIELD, "train", "criteo", *settings, "train.max_steps=1", "--json"
    with started(*command, cwd=folder) as process:
        result, errors = result_of(process)
    assert result["steps"] == 1 and "loaded" in errors


@pytest.mark.parametrize("launcher", ["ray", "torchrun"])
def test_sigterm_saves_and_leaves_no_process(folder, launcher):
    command = [*TRAIN, *ENDLESS, "train.workers=2", "train.batch_size=64", f"name={launcher}"]
    if launcher == "torchrun":
        torchrun = sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"
        local = "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
        command = [*torchrun, *local, "--no-python", *command]
    checkpoints = Run(Location.of(folder / "workdir" / "runs" / launcher)).checkpoints()
    with started(*command, cwd=folder, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}) as process:
        wait_until(checkpoints.exists, process)
        descendants = process.children(recursive=True)
        os.killpg(process.pid, signal.SIGTERM)
        _, errors = process.communicate(timeout=PATIENCE)
    step = saved_checkpoints(checkpoints)[0].record.progress.step
    assert f"Stopped and saved at step {step}." in errors
    assert launcher == "torchrun" or process.returncode == 143  # torchrun has its own status
    wait_until(lambda: not alive(descendants))


def test_ctrl_c_while_ray_starts_leaves_no_process(folder):
    with started(*TRAIN, *ENDLESS, "train.workers=2", cwd=folder) as process:
        wait_until(lambda: len(process.children(recursive=True)) >= 4, process)
        descendants = process.children(recursive=True)
        os.killpg(process.pid, signal.SIGINT)
        _, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode == 130 and "Traceback" not in errors, errors
    wait_until(lambda: not alive(descendants))
