"""DeepFM's step time on unusual shapes, and the cost of workers, L2 and checkpoints. Synthetic."""

import argparse
import json
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl

from benchmarks.common import DEEPFM, crossfield
from crossfield.jobs.environment import prepare_environment
from crossfield.jobs.training.job import train
from crossfield.pipeline.config.load import load_settings
from crossfield.pipeline.config.train import TrainSettings
from crossfield.pipeline.data.synth import write_criteo
from crossfield.pipeline.embedding.decay import WholeTableL2
from crossfield.pipeline.events import Evaluated, StageEnded, Trained
from crossfield.pipeline.storage import Location

STEPS = 100
CEILING = "two separate jobs of one"


def config(folder: Path, rows: int, fields: int = 39, bag: int = 0, table_rows: int = 0) -> dict:
    """Skewed ids in Parquet. The first field may be a bag, or spread over one large table."""
    random = np.random.default_rng(0)
    columns = {f"f{i}": (20_000 ** random.random(rows)).astype(np.int32) for i in range(fields)}
    roles: dict = dict.fromkeys(columns, "categorical") | {"label": "label"}
    if bag:
        ids = (20_000 ** random.random((rows, bag))).astype(np.int32)
        columns["f0"], roles["f0"] = pl.Series(ids).arr.to_list(), "multi_hot"
    if table_rows:
        columns["f0"] = random.integers(1 << 40, size=rows)
        roles["f0"] = {"role": "categorical", "hash_size": table_rows}
    file = folder / f"{rows}-{fields}-{bag}-{table_rows}.parquet"
    pl.DataFrame(columns | {"label": random.integers(2, size=rows)}).write_parquet(file)
    data = {"path": str(file), "columns": roles, "valid_fraction": 0, "test_fraction": 0}
    return {"workdir": str(folder), "data": data, "tracking": {"enabled": False}}


def measure(job: dict, *overrides: str) -> dict:
    times = {}

    def note(event: object) -> None:
        if isinstance(event, Trained | Evaluated | StageEnded):
            times[type(event)] = time.perf_counter()

    settings = load_settings(job, [*DEEPFM, *overrides])
    rate = train(settings, note)["train_rows_per_s"]
    return {
        "rows_per_s": rate,
        "step_ms": round(1000 * settings.train.batch_size / rate, 2),
        "checkpoint_s": round(times[StageEnded] - times[Trained], 2),
    }


def shapes(folder: Path) -> dict:
    rows = STEPS * 4096
    usual = config(folder, rows)
    return {
        "39 fields": measure(usual),
        "300 fields": measure(config(folder, rows // 4, fields=300)),
        "3 fields": measure(config(folder, rows, fields=3)),
        "a bag of 200 ids": measure(config(folder, rows // 4, bag=200)),
        "batch 256": measure(usual, "train.batch_size=256", "train.max_steps=800"),
        "batch 65,536": measure(usual, "train.batch_size=65536", "train.epochs=2"),
    }


def large_table(folder: Path) -> dict:
    job = config(folder, 430 * 4096, table_rows=20_000_000)  # just over one period of the L2
    sweep, sweeping = WholeTableL2.after_step, []

    def timed_sweep(*arguments) -> None:
        started = time.perf_counter()
        sweep(*arguments)
        sweeping.append(time.perf_counter() - started)

    with patch.object(WholeTableL2, "after_step", timed_sweep):  # too small to see between runs
        large = measure(job, "train.tables.embedding.l2=1e-5")
    step = large["step_ms"] / 1000 - np.mean(sweeping)
    interval = TrainSettings().checkpoint_every * step
    return {
        "20M rows": large,
        "cost_of_l2": round(np.mean(sweeping) / step, 3),
        "cost_of_checkpoints": round(large["checkpoint_s"] / interval, 3),
    }


def workers(folder: Path) -> dict:
    write_criteo(Location.of(folder / "criteo.tsv"), 1_000_000, kaggle=True)
    job = ["criteo", f"data.path={folder}/criteo.tsv", f"workdir={folder}", *DEEPFM]
    job += ["tracking.enabled=false", "train.cpus_per_worker=1", "train.epochs=1"]
    two = ["train.workers=2", "train.batch_size=8192"]
    ways = {"one": [], "two": two, "two, all table-wise": [*two, "train.sharding=table_wise"]}
    rates: dict[str, list] = {way: [] for way in (*ways, CEILING)}
    cores = sorted(os.sched_getaffinity(0))
    for _ in range(3):  # in turns, so that all meet the same machine
        for way, settings in ways.items():
            os.sched_setaffinity(0, cores[: 2 if settings else 1])  # for loaders and Ray too
            rates[way].append(crossfield("train", *job, *settings)["train_rows_per_s"])
        os.sched_setaffinity(0, cores[:2])
        with ThreadPoolExecutor(2) as pool:  # which exchange nothing
            both = pool.map(lambda _: crossfield("train", *job)["train_rows_per_s"], "ab")
        rates[CEILING].append(sum(both))
    os.sched_setaffinity(0, cores)
    ratios = {way: round(np.median(rates[way]) / np.median(rates["one"]), 2) for way in rates}
    return {"rows_per_s": rates, "times_one_worker": ratios}


def two_jobs(folder: Path) -> dict:
    """Whole commands, each on all the cores."""
    write_criteo(Location.of(folder / "criteo.tsv"), 150_000, kaggle=True)
    job = ["criteo", f"data.path={folder}/criteo.tsv", f"workdir={folder}", "train.epochs=1"]
    crossfield("prepare", *job)
    seconds: dict[int, list] = {1: [], 2: []}
    for at_once in [*seconds] * 3:
        started = time.perf_counter()
        with ThreadPoolExecutor(at_once) as pool:
            list(pool.map(lambda _: crossfield("train", *job, "tracking.enabled=false"), "ab"))
        seconds[at_once].append(round(time.perf_counter() - started, 1))
    ratio = round(np.median(seconds[2]) / np.median(seconds[1]), 2)
    return {"in_turn_s": seconds[1], "at_once_s": seconds[2], "ratio": ratio}


def main() -> None:
    parts = {part.__name__: part for part in (shapes, large_table, workers, two_jobs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    prepare_environment()
    with tempfile.TemporaryDirectory() as folder:
        result = {name: part(Path(folder)) for name, part in parts.items() if only in (None, name)}
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
