"""The host's time for a step with almost no arithmetic, which no GPU can take off it.

The model is DeepFM on Criteo's 39 fields, with 16 rows a step, vectors of width 4 and layers of 8.
"""

import json
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks.common import data_parser, in_checkout, raw_rows

TINY = ["model.dim=4", "model.hidden=[8,8,8]", "train.batch_size=16", "train.max_steps=600"]


def measure(rows: str, workdir: str) -> dict:
    import crossfield

    places = [f"data.path={rows}", f"workdir={workdir}", "tracking.enabled=false"]
    result = crossfield.train("criteo", *places, *TINY, "train.precision=fp32", "train.device=cpu")
    return {"ms": 16_000 / result["train_rows_per_s"]}


def main() -> None:
    parser = data_parser(__doc__, rows=20_000)
    parser.add_argument("--against", type=Path, help="another checkout, timed in turns")
    options = parser.parse_args()
    times = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        rows = str(raw_rows(options, Path(folder)))
        for _ in range(options.repeats):
            for side, checkout in {"this": Path.cwd(), "other": options.against}.items():
                if checkout:
                    times[side].append(
                        in_checkout(checkout, measure, rows, f"{folder}/{side}")["ms"]
                    )
    print(json.dumps({side: round(statistics.median(ms), 2) for side, ms in times.items()}))


if __name__ == "__main__":
    main()
