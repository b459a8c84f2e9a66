"""`crossfield prepare` beside in-memory Polars, on raw rows in Criteo's form."""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.common import crossfield, data_parser, raw_rows

PEER = Path(__file__).parent / "peers" / "polars_preparation.py"


def run_crossfield(data: Path, overrides: list[str]) -> dict:
    with tempfile.TemporaryDirectory() as new:
        return crossfield("prepare", "criteo", f"data.path={data}", f"workdir={new}", *overrides)


def main() -> None:
    parser = data_parser(__doc__, rows=4_000_000)
    parser.add_argument("overrides", nargs="*", help="key=value settings for Crossfield")
    parser.add_argument(
        "--peer", type=Path, default=PEER, help="a script that takes a file and prints its seconds"
    )
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        data = raw_rows(options, Path(folder))
        ways = {"crossfield": [], "crossfield_on_ray": ["ray.address=local"]}
        runs: dict[str, list] = {way: [] for way in ways}
        peers = []
        for _ in range(options.repeats):  # in turns, so that all meet the same machine
            peers.append(float(subprocess.check_output([sys.executable, "-P", options.peer, data])))
            for way, settings in ways.items():
                runs[way].append(run_crossfield(data, [*settings, *options.overrides]))

    result = {
        "rows": sum(runs["crossfield"][0]["rows"].values()),
        "synthetic": not options.data,
        "polars": {"seconds": [round(seconds, 2) for seconds in peers]},
    }
    for way, results in runs.items():
        seconds = [run["seconds"]["prepare"] for run in results]
        result[way] = {
            "seconds": [round(each, 2) for each in seconds],
            "whole_command_seconds": [round(run["seconds"]["total"], 2) for run in results],
            "times_the_peer": round(statistics.median(peers) / statistics.median(seconds), 2),
        }
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
