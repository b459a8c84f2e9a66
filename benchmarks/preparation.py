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
