"""A Ray head with token authentication, and an MLflow server, both on loopback."""

import argparse
import contextlib
import json
import os
import secrets
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

from crossfield.jobs.environment import prepare_environment
from crossfield.jobs.ray.internals import run_head
from crossfield.pipeline.machine import usable_cpus

HOST = "127.0.0.1"
START_SECONDS = 300


def up(folder: Path, ray_port: int, mlflow_port: int, cpus: int | None) -> None:
    if _running(folder):
        sys.exit(f"A cluster is already up from {folder}. End it with: make cluster-down")
    for port in (ray_port, mlflow_port):
        if _answers(port):
            sys.exit(f"Port {port} is taken. Choose another with RAY_PORT or MLFLOW_PORT.")
    folder.mkdir(parents=True, exist_ok=True)
    token = folder / "token"
    token.touch(mode=0o600)
    token.write_text(secrets.token_hex(32))
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "RAY_AUTH_MODE": "token",
        "RAY_worker_niceness": "0",  # at Ray's 15, any other busy process starves the workers
        "RAY_AUTH_TOKEN": token.read_text(),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this selects loopback
        "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0",  # or `down` kills it before it tidies up
        "MLFLOW_TRACKING_URI": f"http://{HOST}:{mlflow_port}",  # which every job inherits
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    commands = {
        "ray": [__file__, "head", f"--ray-port={ray_port}", *[f"--cpus={cpus}"] * bool(cpus)],
        "mlflow": [
            *("-m", "mlflow", "server", f"--host={HOST}", f"--port={mlflow_port}", "--workers=1"),
            f"--backend-store-uri=sqlite:///{folder}/mlflow.db",
            f"--artifacts-destination={folder}/artifacts",
        ],
    }
    started = {}
    for name, command in commands.items():
        with (folder / f"{name}.log").open("w") as log:
            started[name] = psutil.Popen(
                [sys.executable, *command],
                env=environment,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
    record = [(process.pid, process.create_time()) for process in started.values()]
    (folder / "processes.json").write_text(json.dumps(record))
    try:
        deadline = time.monotonic() + START_SECONDS
        while not (_answers(mlflow_port) and "runtime started" in (folder / "ray.log").read_text()):
            if time.monotonic() > deadline or any(p.poll() is not None for p in started.values()):
                sys.exit(f"The cluster did not start. See ray.log and mlflow.log in {folder}.")
            time.sleep(0.2)
    except BaseException:
        down(folder)
        raise
    print(f"Ray     http://{HOST}:{ray_port}  (its token is in {token})")
    print(f"MLflow  http://{HOST}:{mlflow_port}")


def down(folder: Path) -> None:
    """Ends what `up` started, and no other Ray on this machine, as `ray stop` would."""
    leaders = _running(folder)
    processes = [*leaders, *(child for p in leaders for child in p.children(recursive=True))]
    for process in leaders:
        process.terminate()
    psutil.wait_procs(leaders, timeout=10)
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(processes, timeout=5)  # so that the ports are free
    for name in ("processes.json", "token"):
        (folder / name).unlink(missing_ok=True)


def head(port: int, cpus: int | None) -> None:
    """On free ports, but for the dashboard's."""
    options = [
        *("--port=0", "--dashboard-agent-listen-port=0"),
        *("--min-worker-port=0", "--max-worker-port=0", '--resources={"TPU": 0}'),
        *("--include-dashboard=true", f"--dashboard-port={port}"),
        f"--object-store-memory={256 << 20}",
    ]
    run_head([*options, f"--num-cpus={cpus or usable_cpus()}"])


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def _running(folder: Path) -> list[psutil.Process]:
    """An id may since have gone to another process, which the start time shows."""
    record, found = folder / "processes.json", []
    for pid, started in json.loads(record.read_text()) if record.exists() else ():
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            if abs(process.create_time() - started) < 2 and process.status() != "zombie":
                found.append(process)
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["up", "down", "head"])
    parser.add_argument("--folder", type=Path, default="workdir/cluster")
    parser.add_argument("--ray-port", type=int, default=8265)
    parser.add_argument("--mlflow-port", type=int, default=5000)
    parser.add_argument("--cpus", type=int)
    arguments = parser.parse_args()
    prepare_environment()
    if arguments.action == "up":
        up(arguments.folder.absolute(), arguments.ray_port, arguments.mlflow_port, arguments.cpus)
    elif arguments.action == "down":
        down(arguments.folder)
    else:
        head(arguments.ray_port, arguments.cpus)
