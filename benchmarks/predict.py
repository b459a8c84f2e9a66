"""Raw file to scores, start-up included: `crossfield predict` beside DeepCTR-Torch with pandas."""

import json
import resource
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.common import CROSSFIELD, DEEPFM, crossfield, data_parser, raw_rows

PEER = Path(__file__).parent / "peers/deepctr_predict.py"


def run_and_export(data: Path, scratch: Path) -> tuple[Path, Path]:
    brief = "train.max_steps=20", "train.compile=false", "tracking.enabled=false"
    trained = crossfield(
        "train", "criteo", f"data.path={data}", f"workdir={scratch}", *DEEPFM, *brief
    )
    crossfield("export", trained["run"], "--out", scratch / "export")
    return Path(trained["run"]), scratch / "export"


def timed(command: list) -> tuple[float, float]:
    """Wall and CPU seconds."""
    started, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - started, sum(after[:2]) - sum(before[:2])


def main() -> None:
    parser = data_parser(__doc__, rows=2_000_000)
    parser.add_argument("--peer-python", default=".venv-peers/bin/python", help="has deepctr-torch")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        data, out = raw_rows(options, scratch), scratch / "scores.csv"
        run, export = run_and_export(data, scratch)
        peer = [options.peer_python, PEER]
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
