"""Training rows/s of DIN and DIEN in fp32 beside the peers', on synthetic histories.

Lengths are spread evenly up to the longest, or with --full are all the longest. Crossfield reads
Parquet. The peers step through batches that are already in memory.
"""

import argparse
import json
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.peers.sizes import DIM, SEQUENCE_BATCH, SEQUENCE_HIDDEN, SEQUENCE_IDS
from benchmarks.processes import parse_with_peers, run_peer
from crossfield.jobs.environment import prepare_environment
from crossfield.jobs.training.job import train
from crossfield.pipeline.config.load import load_settings

STEPS = 40


def write_rows(file: Path, longest: int, full: bool) -> None:
    random, rows = np.random.default_rng(0), STEPS * SEQUENCE_BATCH
    user, item, *events = (SEQUENCE_IDS ** random.random((2 + longest, rows))).astype(np.int32)
    lengths = random.integers(longest if full else 1, longest + 1, size=rows)
    history = [ids[:n].tolist() for ids, n in zip(np.stack(events, 1), lengths, strict=True)]
    columns = {"user": user, "item": item, "history": history}
    pl.DataFrame(columns | {"label": random.integers(2, size=rows)}).write_parquet(file)


def rows_per_s(name: str, file: Path, longest: int) -> int:
    columns = {"label": "label", "user": "categorical", "item": "categorical"}
    columns["history"] = {"role": "sequence", "of": "item", "max_length": longest}
    config = {
        "workdir": str(file.parent),
        "data": {"path": str(file), "columns": columns, "valid_fraction": 0, "test_fraction": 0},
        "model": {"name": name, "dim": DIM, "hidden": SEQUENCE_HIDDEN},
        "train": {"epochs": 1, "batch_size": SEQUENCE_BATCH, "precision": "fp32"},
        "tracking": {"enabled": False},
    }
    return train(load_settings(config, ["train.device=cpu"]))["train_rows_per_s"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lengths", type=int, nargs="+", default=[50, 200])
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--repeats", type=int, default=3)
    options = parse_with_peers(parser)
    prepare_environment()

    rates: dict[str, dict[str, list]] = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as folder:
        for longest in options.lengths:
            write_rows(file := Path(folder, f"{longest}.parquet"), longest, options.full)
            for _ in range(options.repeats):
                peers = run_peer(options, "sequences", file, longest)["printed"]
                for name, theirs in peers.items():
                    each = {"crossfield": rows_per_s(name, file, longest)} | theirs
                    for library, rate in each.items():
                        rates[f"{name} {longest}"][library].append(rate)
    result = {}
    for work, by_library in rates.items():
        result[work] = {key: statistics.median_low(rate) for key, rate in by_library.items()}
        ours, *theirs = result[work].values()
        result[work]["times_the_fastest_peer"] = round(ours / max(theirs), 2)
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
