"""Real processes: the command line, a local cluster, an S3 server."""

import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path

import psutil

CROSSFIELD = str(Path(sys.executable).with_name("crossfield"))
PATIENCE = 600  # seconds; a busy machine is slow, not broken
TINY_MODEL = ["model.hidden=[8]", "model.dim=4", "train.precision=fp32"]


def wait_until(condition, *processes):
    """Gives the condition's first true value. The processes must live until then."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        for process in processes:
            assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.2)
    return value


@contextlib.contextmanager
def started(*command, **options):
    """A process in a group of its own, as a shell starts one. None of its tree outlives this."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    with psutil.Popen([*map(str, command)], text=True, process_group=0, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                for member in [*process.children(recursive=True), process]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        member.kill()


def result_of(process):
    """The JSON that a command prints, and its standard error."""
    out, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0, errors
    return json.loads(out), errors


def alive(processes):
    found = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def train_workers(process):
    """Ray Train's workers among a process's descendants."""
    found = []
    for child in process.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if "RayTrainWorker" in " ".join(child.cmdline()):
                found.append(child)
    return found
