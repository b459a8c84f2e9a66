"""What tracking costs a job, with a sound, killed or hung server, and what metrics cost in memory.

python -m benchmarks.tracking [--rows 140000] [--only servers|memory]
"""

import argparse
import multiprocessing
import resource
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

CROSSFIELD = str(Path(sys.executable).with_name("crossfield"))
BATCH = 16_384


def timed_job(folder: Path, name: str, setting: str, victim: subprocess.Popen | None) -> float:
    """Seconds of a whole `crossfield train`. The victim is killed at the first validation."""
    journal = folder / "runs" / name / "journal.jsonl"
    settings = [f"data.path={folder}/clicks.tsv", f"workdir={folder}", f"name={name}", setting]
    started = time.perf_counter()
    job = subprocess.Popen(
        [CROSSFIELD, "train", "criteo", *settings],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    while victim and victim.poll() is None and job.poll() is None:
        if journal.exists() and '"Evaluated"' in journal.read_text():
            victim.kill()
        time.sleep(0.05)
    errors = job.communicate()[1]
    if job.returncode:
        raise SystemExit(errors)
    return time.perf_counter() - started


def servers(rows: int) -> None:
    with tempfile.TemporaryDirectory() as scratch, socket.create_server(("127.0.0.1", 0)) as hung:
        folder = Path(scratch)
        synth = [CROSSFIELD, "synth", "--out", f"{folder}/clicks.tsv", "--rows", str(rows)]
        subprocess.run(synth, check=True, capture_output=True)
        timed_job(folder, "warm-up", "tracking.enabled=false", None)
        usual = timed_job(folder, "off", "tracking.enabled=false", None)
        print(f"Whole job on {rows:,} synthetic rows, already prepared")
        print(f"  {'tracking off':16}{usual:6.1f} s", flush=True)

        def measure(case: str, uri: str, victim: subprocess.Popen | None = None) -> None:
            seconds = timed_job(folder, case.replace(" ", "-"), f"tracking.uri={uri}", victim)
            print(f"  {case:16}{seconds:6.1f} s  {seconds - usual:+.1f} s", flush=True)

        measure("new SQLite", "null")
        measure("existing SQLite", "null")
        command = [CROSSFIELD, "ui", "--workdir", scratch, "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                url = next(w for w in server.stdout.readline().split() if w.startswith("http"))
                measure("sound server", url)
                measure("killed server", url, victim=server)
            finally:
                server.kill()
        measure("hung server", f"http://127.0.0.1:{hung.getsockname()[1]}")


def score_rows(rows: int) -> tuple[float, float]:
    """CPU seconds, and the MB by which the peak grew, for every metric with groups and slices."""
    import numpy as np

    from crossfield.pipeline.tasks.metrics.click import ClickMetrics

    random = np.random.default_rng(0)
    before, spent = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, 0.0
    metrics = ClickMetrics(thorough=True)
    for first in range(0, rows, BATCH):
        size = min(BATCH, rows - first)
        logits = random.normal(size=size)
        labels = random.logistic(size=size) < logits
        groups, slices = random.integers(rows // 20, size=size), random.integers(24, size=size)
        started = time.process_time()
        metrics.update(logits, labels, groups=groups, slices=slices)
        spent += time.process_time() - started
    started = time.process_time()
    metrics.compute()
    spent += time.process_time() - started
    return spent, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def memory() -> None:
    print("All click metrics, with groups and slices, on synthetic scores")
    for rows in (15_000, 2_000_000, 20_000_000):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            seconds, megabytes = fresh.submit(score_rows, rows).result()
        print(f"  {rows:>10,} scores  {seconds:7.3f} CPU s  peak memory +{megabytes:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=140_000)
    parser.add_argument("--only", choices=["servers", "memory"])
    arguments = parser.parse_args()
    if arguments.only != "memory":
        servers(arguments.rows)
    if arguments.only != "servers":
        memory()
