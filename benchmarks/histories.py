"""Sequence models on real logs, with their defaults, and what building histories costs.

python -m benchmarks.histories kuairand FOLDER   with log, users, videos and histories.csv.gz
python -m benchmarks.histories beauty FOLDER     with events.tsv.gz
python -m benchmarks.histories memory            synthetic
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from scipy import stats

from benchmarks import multitask
from benchmarks.common import CROSSFIELD
from benchmarks.memory import measure
from crossfield.jobs.training.job import train
from crossfield.pipeline.config.load import load_settings

NONE, MEAN = "no history", "mean"
MODELS = {NONE: "deepfm", MEAN: "deepfm", "din": "din", "dien": "dien", "bst": "bst"}


def kuairand(source: Path, scratch: Path) -> dict:
    """Clicks, after the videos that the user had watched at length before the log begins."""
    data = multitask.alone(multitask.kuairand(source, scratch), "is_click")
    side = {"path": str(source / "histories.csv.gz"), "key": "user_id"}
    data["side_files"]["histories"] = side | {"columns": ["user_id", "long_watch_seq"]}
    data["columns"]["long_watch_seq"] = {"role": "sequence", "of": "video_id", "separator": "|"}
    return data


def beauty(source: Path, scratch: Path) -> dict:
    """Each user's last review is told from one item that they never reviewed."""
    columns: dict = {"user": "user", "item": "item", "position": "time"}
    columns["category"] = {"role": "categorical", "tower": "item"}
    columns["recent"] = {"role": "sequence", "of": ["item", "category"], "by": "user"}
    return {"path": str(source / "events.tsv.gz"), "split": "leave_one_out", "columns": columns}


def without_history(data: dict) -> dict:
    columns = {name: role for name, role in data["columns"].items() if "sequence" not in str(role)}
    sides = {name: side for name, side in data.get("side_files", {}).items() if name != "histories"}
    return data | {"columns": columns, "side_files": sides}


def accuracy(options: argparse.Namespace, scratch: Path) -> dict:
    data = {"kuairand": kuairand, "beauty": beauty}[options.what](options.folder.resolve(), scratch)
    aucs: dict[str, list[float]] = {name: [] for name in options.models}
    for seed in range(options.seeds):
        for name, found in aucs.items():
            own = without_history(data) if name == NONE else data
            config = {"workdir": str(scratch), "data": own, "tracking": {"enabled": False}}
            chosen = [f"model.name={MODELS[name]}", f"seed={seed}", *options.set]
            result = train(load_settings(config, chosen), test=options.split == "test")
            found.append(result[options.split]["auc"])
            print(name, seed, found[-1], result["steps"], result["seconds"], file=sys.stderr)
    table = {name: {"auc": round(np.mean(found), 4)} for name, found in aucs.items()}
    for name in aucs.keys() - {MEAN} if MEAN in aucs and options.seeds > 1 else ():
        gap = stats.ttest_ind(aucs[name], aucs[MEAN], equal_var=False).confidence_interval()
        table[name]["over_the_mean_95%"] = [round(end, 4) for end in gap]
    return table


def memory(options: argparse.Namespace, scratch: Path) -> dict:
    """Events in no order, 100 a user, of 100,000 items."""
    columns = {"label": "label", "user": "group", "item": "categorical", "time": "time"}
    columns["recent"] = {"role": "sequence", "of": "item", "by": "user", "max_length": 50}
    random, results = np.random.default_rng(0), {}
    for rows in options.rows:
        folder = scratch / str(rows)
        for part in range(rows // 1_000_000):
            highest = {"label": 2, "user": rows // 100, "item": 100_000, "time": 10**9}
            events = {name: random.integers(top, size=1_000_000) for name, top in highest.items()}
            pl.DataFrame(events).write_parquet(folder / f"log/{part}.parquet", mkdir=True)
        config = folder / "config.yaml"
        config.write_text(json.dumps({"data": {"path": str(folder / "log"), "columns": columns}}))
        command = [CROSSFIELD, "prepare", str(config), "ray.address=local", *options.set]
        results[rows] = measure(command, folder / "workdir")
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["kuairand", "beauty", "memory"])
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--split", choices=["valid", "test"], default="test")
    parser.add_argument("--rows", type=int, nargs="+", default=[2_000_000, 20_000_000])
    parser.add_argument("--set", nargs="+", default=[], help="as in model.dim=8")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        result = (memory if options.what == "memory" else accuracy)(options, Path(scratch))
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
