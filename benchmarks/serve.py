"""Latency of `crossfield serve` on loopback, for one client that waits for each answer."""

import http.client
import json
import re
import subprocess
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.common import CROSSFIELD, data_parser, raw_rows
from benchmarks.predict import run_and_export

COLUMNS = (
    {"label": pl.Int64}
    | {f"I{i}": pl.Int64 for i in range(1, 14)}
    | {f"C{i}": pl.String for i in range(1, 27)}
)
SAMPLE_ROWS, WARM_UP = 20_000, 20


def latencies(port: int, rows: pl.DataFrame, size: int, requests: int) -> dict[str, float]:
    parts = rows.drop("label").head(len(rows) // size * size).iter_slices(size)
    bodies = [json.dumps({"rows": part.to_dicts()}).encode() for part in islice(parts, requests)]
    connection, seconds = http.client.HTTPConnection("127.0.0.1", port, timeout=30), []
    for body in islice(cycle(bodies), WARM_UP + requests):
        started = time.perf_counter()
        connection.request("POST", "/predict", body, {"Content-Type": "application/json"})
        answer = connection.getresponse().read()
        seconds.append(time.perf_counter() - started)
        assert len(json.loads(answer)["scores"]) == size
    median, p99 = np.percentile(seconds[WARM_UP:], [50, 99]) * 1000
    return {"median_ms": round(median, 2), "p99_ms": round(p99, 2)}


def main() -> None:
    parser = data_parser(__doc__, rows=100_000)
    parser.add_argument("--requests", type=int, default=500, help="of each size, a repeat")
    options = parser.parse_args()

    requests = options.requests * options.repeats
    with tempfile.TemporaryDirectory() as folder:
        data = raw_rows(options, Path(folder))
        _, export = run_and_export(data, Path(folder))
        rows = pl.read_csv(data, separator="\t", has_header=False, schema=COLUMNS).head(SAMPLE_ROWS)
        command = [CROSSFIELD, "serve", export, "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                port = int(re.search(r":(\d+)/predict", server.stdout.readline())[1])
                result = {f"{n}_rows": latencies(port, rows, n, requests) for n in (1, 500)}
            finally:
                server.terminate()
                server.communicate()
    print(json.dumps({"synthetic": not options.data, **result}, indent=1))


if __name__ == "__main__":
    main()
