"""Times the preparation of the same rows as one file and as many, in turns.

python -m benchmarks.small_files --files 2000
"""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.common import crossfield, data_parser, raw_rows


def main() -> None:
    parser = data_parser(__doc__, rows=200_000)
    parser.add_argument("--files", type=int, default=2000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        paths = {"one": raw_rows(options, scratch), "many": scratch / "parts"}
        paths["many"].mkdir()
        lines = paths["one"].read_bytes().splitlines(keepends=True)
        for number, rows in enumerate(np.array_split(np.arange(len(lines)), options.files)):
            (paths["many"] / f"part-{number}").write_bytes(b"".join(lines[row] for row in rows))
        ratios = []
        for turn in range(options.repeats):
            seconds = {}
            for name, path in paths.items():
                workdir, start = scratch / f"{name}-{turn}", time.perf_counter()
                crossfield("prepare", "criteo", f"data.path={path}", f"workdir={workdir}")
                seconds[name] = time.perf_counter() - start
            ratios.append(seconds["many"] / seconds["one"])
            print(f"one file {seconds['one']:.2f} s, {options.files:,} {seconds['many']:.2f} s")
    print(f"{len(lines):,} rows: {statistics.median(ratios):.2f} times as long, at the median")


if __name__ == "__main__":
    main()
