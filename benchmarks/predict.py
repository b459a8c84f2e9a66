"""Raw file to scores, start-up included: `crossfield predict` beside DeepCTR-Torch with pandas."""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.served_model import CROSSFIELD, raw_rows, run_and_export

PEER = Path(__file__).with_name("deepctr_predict.py")


def timed(command: list) -> tuple[float, float]:
    """Wall and CPU seconds."""
    started, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - started, sum(after[:2]) - sum(before[:2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="raw Criteo rows; unset: synthetic ones")
    parser.add_argument("--rows", type=int, default=2_000_000, help="of synthetic data")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peer-python", default=sys.executable, help="one with deepctr-torch")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        data, out = raw_rows(options.data, options.rows, scratch), scratch / "scores.csv"
        run, export = run_and_export(data, scratch)
        peer = [options.peer_python, "-P", PEER]
        subprocess.run([*peer, "fit", data, scratch / "peer.pt"], check=True)
        commands = {
            "deepctr_torch": [*peer, "predict", data, scratch / "peer.pt", out],
            "crossfield_run": [CROSSFIELD, "predict", run, data, "--out", out],
            "crossfield_export": [CROSSFIELD, "predict", export, data, "--out", out],
        }
        times = {name: [] for name in commands}
        for _ in range(options.repeats):
            for name, command in commands.items():
                times[name].append(timed(command))
        rows = out.read_bytes().count(b"\n") - 1

    medians = {name: [*map(statistics.median, zip(*t, strict=True))] for name, t in times.items()}
    result = {"rows": rows, "synthetic": not options.data}
    for name, (seconds, cpu_seconds) in medians.items():
        result[name] = {
            "seconds": round(seconds, 2),
            "cpu_seconds": round(cpu_seconds, 2),
            "rows_per_s": round(rows / seconds),
            "times_the_peer": round(medians["deepctr_torch"][0] / seconds, 2),
        }
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
