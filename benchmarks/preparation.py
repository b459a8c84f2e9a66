"""`crossfield prepare` beside in-memory Polars, on raw rows in Criteo's form."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from pipeline.data.synth import write_criteo
from pipeline.storage import Location

CROSSFIELD = Path(sys.executable).with_name("crossfield")
PEER = Path(__file__).with_name("polars_preparation.py")


def run_crossfield(data: Path, overrides: list[str]) -> dict:
    with tempfile.TemporaryDirectory() as workdir:
        command = [CROSSFIELD, "prepare", "criteo", f"data.path={data}", f"workdir={workdir}"]
        return json.loads(subprocess.check_output([*command, *overrides, "--json"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="key=value settings for Crossfield")
    parser.add_argument("--data", type=Path, help="raw Criteo rows; unset: synthetic ones")
    parser.add_argument("--rows", type=int, default=4_000_000, help="of synthetic data")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--peer", type=Path, default=PEER, help="a script that takes a file and prints its seconds"
    )
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        data = options.data or Path(folder) / "criteo.tsv"
        if not options.data:
            write_criteo(Location.of(data), options.rows, kaggle=True)
        ours, peers = [], []
        for _ in range(options.repeats):  # in turns, so that both meet the same machine
            peers.append(float(subprocess.check_output([sys.executable, "-P", options.peer, data])))
            ours.append(run_crossfield(data, options.overrides))

    seconds = {
        "polars": peers,
        "crossfield": [result["seconds"]["prepare"] for result in ours],
        "crossfield_whole_command": [result["seconds"]["total"] for result in ours],
    }
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    result = {
        "rows": sum(ours[0]["rows"].values()),
        "synthetic": not options.data,
        "seconds": {name: [round(time, 2) for time in times] for name, times in seconds.items()},
        "times_the_peer": round(medians["polars"] / medians["crossfield"], 2),
    }
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
