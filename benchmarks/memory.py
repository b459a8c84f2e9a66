"""Peak memory, time and disk of `crossfield prepare` as rows grow, and what they mean for Terabyte.

The rows are synthetic, with Kaggle's cardinalities and one column that is unique on every row.
Memory is the proportional set size of all processes, so Ray's object store counts once.
"""

import argparse
import contextlib
import json
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.common import CROSSFIELD
from crossfield.pipeline.data.synth import write_criteo
from crossfield.pipeline.storage import Location

# Every value may enter a vocabulary, so the cap is all that bounds them.
SETTINGS = ["data.min_count=1", "data.max_size=100000"]
TRAINING = ["train.epochs=1", "train.batch_size=4096", "model.name=fm", "tracking.enabled=false"]

TERABYTE_ROWS = 4.4e9
NODES, CPUS_A_NODE = 8, 16
KEPT_IDS = 100e6  # assumed, over all features
BYTES_AN_ID = 36  # at most, in a `ValueTable` of short values


def measure(command: list, workdir: Path) -> dict:
    """Runs the command, and watches its processes and its folder."""
    process = psutil.Popen([*command, f"workdir={workdir}", "--json"], stdout=subprocess.PIPE)
    total = largest = disk = 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error, FileNotFoundError):  # gone since it was listed
            sizes = [p.memory_full_info().pss for p in (process, *process.children(True))]
            total, largest = max(total, sum(sizes)), max(largest, *sizes)
            disk = max(disk, folder_bytes(workdir))
        time.sleep(0.25)
    if process.returncode:
        raise SystemExit(process.returncode)
    return {
        "seconds": {key: round(s, 1) for key, s in json.load(process.stdout)["seconds"].items()},
        "peak_gb": round(total / 1e9, 3),
        "largest_process_gb": round(largest / 1e9, 3),
        "peak_disk_gb": round(disk / 1e9, 3),
        "final_disk_gb": round(folder_bytes(workdir) / 1e9, 3),
    }


def folder_bytes(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*"))


def project(rows: int, measured: dict) -> dict:
    """Linear in rows and CPUs, for uncompressed files and storage that keeps up."""
    times = TERABYTE_ROWS / rows
    cpu_seconds = measured["seconds"]["prepare"] * psutil.cpu_count() * times
    worker_gb = measured["largest_process_gb"] + KEPT_IDS * BYTES_AN_ID / 1e9
    return {
        "cluster": f"{NODES} nodes of {CPUS_A_NODE} CPUs",
        "assumed_kept_ids": int(KEPT_IDS),
        "cpu_hours": round(cpu_seconds / 3600, 1),
        "minutes": round(cpu_seconds / (NODES * CPUS_A_NODE) / 60, 1),
        "memory_a_worker_gb": round(worker_gb, 1),
        "memory_a_node_gb": round(worker_gb * CPUS_A_NODE),
        "peak_disk_gb": round(measured["peak_disk_gb"] * times),
        "final_disk_gb": round(measured["final_disk_gb"] * times),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="key=value settings")
    parser.add_argument("--rows", type=int, nargs=2, default=[2_000_000, 20_000_000])
    parser.add_argument("--train", action="store_true", help="also measure an epoch of training")
    parser.add_argument("--threads", action="store_true", help="do not insist on Ray")
    options = parser.parse_args()

    way = [] if options.threads else ["ray.address=local"]
    results: dict = {"prepare": {}, "train": {}} if options.train else {"prepare": {}}
    for rows in options.rows:
        with tempfile.TemporaryDirectory() as folder:
            data, workdir = Path(folder) / "criteo.tsv", Path(folder) / "workdir"
            write_criteo(Location.of(data), rows, kaggle=True, unique_column=True)
            for name, by_rows in results.items():
                settings = [f"data.path={data}", *SETTINGS, *TRAINING, *way, *options.overrides]
                by_rows[rows] = measure([CROSSFIELD, name, "criteo", *settings], workdir)
    few, many = options.rows
    for name, by_rows in results.items():
        by_rows["memory_ratio"] = round(by_rows[many]["peak_gb"] / by_rows[few]["peak_gb"], 2)
        seconds = [by_rows[rows]["seconds"][name] for rows in options.rows]
        by_rows["time_ratio"] = round(seconds[1] / seconds[0], 1)
    results["terabyte_projection"] = project(many, results["prepare"][many])
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
