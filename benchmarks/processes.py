"""Runs the peers' drivers, and measures a command's time and memory over all its processes."""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

from benchmarks.common import PEER_ENVIRONMENT
from crossfield.jobs.environment import NO_CALLS_HOME

PEERS = ("deepctr", "rechub", "fuxictr")
GB = 1 << 30
SPARE_BYTES = 2 * GB  # a command is stopped before the machine has less


def parse_with_peers(parser: argparse.ArgumentParser) -> argparse.Namespace:
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument(
        "--peer-python",
        default=".venv-peers/bin/python",
        help="one with benchmarks/peers/requirements.txt installed",
    )
    options = parser.parse_args()
    if options.peers and not shutil.which(options.peer_python):
        parser.error(f"there is no {options.peer_python}. See benchmarks/peers/requirements.txt.")
    return options


def run_peer(options: argparse.Namespace, peer: str, *arguments: object, **limit: float) -> dict:
    script = Path(__file__).parent / "peers" / f"run_{peer}.py"
    with tempfile.TemporaryDirectory() as home:
        # FuxiCTR starts Ray. These keep it on loopback, and from asking which cloud it is on.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        private = {"HOME": home, "RAY_TMPDIR": home, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        return measure(
            [options.peer_python, script, *arguments],
            NO_CALLS_HOME | PEER_ENVIRONMENT | private,
            **limit,
        )


def measure(
    command: Sequence[object], environment: Mapping[str, str], memory_gb: float = 0
) -> dict:
    """Seconds, peak memory, and the JSON that it printed last; or that it ran out of memory."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        process = subprocess.Popen(
            [*map(str, command)], stdout=out, stderr=errors, env=os.environ | environment
        )
        peak, finished = _watch(process, memory_gb * GB or psutil.virtual_memory().total)
        result = {
            "seconds": round(time.perf_counter() - started, 1),
            "peak_gb": round(peak / GB, 2),
        }
        if not finished:
            return result | {"out_of_memory": True}
        for stream in (out, errors):
            stream.seek(0)
        if process.returncode:
            sys.exit(errors.read())
        printed = "\n" + out.read()
    return result | {
        "printed": json.JSONDecoder().raw_decode(printed, printed.rindex("\n{") + 1)[0]
    }


def _watch(process: subprocess.Popen, limit: float) -> tuple[int, bool]:
    """The peak in bytes, and whether the process ended by itself. No child outlives it."""
    root = psutil.Process(process.pid)
    family, peak = {root}, 0
    try:
        while peak <= limit and psutil.virtual_memory().available > SPARE_BYTES:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.2)
                return peak, True
            family.update(root.children(recursive=True))
            peak = max(peak, _resident_bytes(family))
        return peak, False
    finally:
        for member in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()


def _resident_bytes(family: set[psutil.Process]) -> int:
    """Each one's own pages, and the most that any shares. Reading exact shares would slow them."""
    own, shared = 0, 0
    for member in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            memory = member.memory_info()
            own, shared = own + memory.rss - memory.shared, max(shared, memory.shared)
    return own + shared
