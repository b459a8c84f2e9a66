"""The training loader alone on one core: from disk, and with a delay on each storage request."""

import json
import os
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import pyarrow as pa

from benchmarks.common import data_parser, in_checkout, raw_rows


class Delayed:
    """A file as on object storage, where opening it and each read is a request."""

    closed = False

    def __init__(self, file: pa.NativeFile, seconds: float) -> None:
        time.sleep(seconds)
        self._file, self._seconds = file, seconds

    def __getattr__(self, name: str):
        if name.startswith("read"):
            time.sleep(self._seconds)
        return getattr(self._file, name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._file.close()


def measure(rows: str, workdir: str, batch_size: int, workers: int, delay: float) -> dict:
    """Runs in either checkout, each of which prepares the rows in its own format."""
    from crossfield.jobs.prepare import prepare
    from crossfield.pipeline.config.load import load_settings
    from crossfield.pipeline.data.loader import Loader
    from crossfield.pipeline.storage import Location

    dataset = prepare(load_settings("criteo", [f"data.path={rows}", f"workdir={workdir}"])).dataset
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), [min(os.sched_getaffinity(0))])

    def rate() -> float:
        started = time.perf_counter()
        batches = Loader(dataset, "train", 0, workers).shuffled(batch_size, 0, 0, 0)
        return sum(map(len, batches)) / (time.perf_counter() - started)

    rate()
    rates = {"disk": rate()}
    open_read = Location.open_read
    Location.open_read = lambda self: Delayed(open_read(self), delay)
    return rates | {"delayed": rate()}


def main() -> None:
    parser = data_parser(__doc__, rows=5_000_000)
    parser.add_argument("--batch-size", type=int, default=4096, help="over all workers")
    parser.add_argument("--workers", type=int, default=1, help="the first one's share is timed")
    parser.add_argument("--delay", type=float, default=0.03, help="seconds a request")
    parser.add_argument("--against", type=Path, help="another checkout, timed in turns")
    options = parser.parse_args()

    rates = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        rows = str(raw_rows(options, Path(folder)))
        for _ in range(options.repeats):
            for side, checkout in {"this": Path.cwd(), "other": options.against}.items():
                if checkout:
                    sizes = options.batch_size, options.workers, options.delay
                    found = in_checkout(checkout, measure, rows, f"{folder}/{side}", *sizes)
                    for storage, rate in found.items():
                        rates[f"{side}, {storage}"].append(rate)
    median = {name: round(statistics.median(values)) for name, values in rates.items()}
    result = {"synthetic": not options.data, "rows_per_s": median}
    result["kept_with_delay"] = round(median["this, delayed"] / median["this, disk"], 2)
    if options.against:
        result["times_other"] = round(median["this, disk"] / median["other, disk"], 2)
    json.dump(result, sys.stdout, indent=1)


if __name__ == "__main__":
    main()
