"""Accuracy of the multi-task models with their defaults, beside one model for each target.

python -m benchmarks.multitask census FOLDER     with train.csv.gz and test.csv.gz
python -m benchmarks.multitask kuairand FOLDER   with log.csv.gz, users.csv.gz and videos.csv.gz
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from statistics import fmean, stdev

import polars as pl

from crossfield.jobs.training.job import train
from crossfield.pipeline.config.load import load_settings

SEVERAL = ["shared_bottom", "mmoe", "ple", "esmm"]
ALONE = "alone"  # a shared_bottom for each target, which makes it an MLP
SHOWN = ("auc", "deviance", "calibration_ratio")


def census(source: Path, scratch: Path) -> dict:
    """As in the MMoE paper: no education, and the test file's even rows validate."""
    held_out = pl.read_csv(source / "test.csv.gz", infer_schema=False)
    for offset, split in enumerate(("valid", "test")):
        held_out.gather_every(2, offset).write_csv(scratch / f"{split}.csv")
    numbers = ["age", "employer_size", "weeks_worked"]
    amounts = ["wage_per_hour", "capital_gains", "capital_losses", "dividends"]
    columns = {
        **dict.fromkeys(held_out.columns, "categorical"),
        **dict.fromkeys(numbers, "dense"),
        **{name: {"role": "dense", "scale": "log", "bucket": True} for name in amounts},
        **dict.fromkeys(["education", "instance_weight"], "ignored"),
    }
    del columns["income"], columns["marital_status"]
    labels = {
        "income": {"role": "label", "positive": "50000+."},
        "marital_status": {"role": "label", "positive": "Never married"},
    }
    files = {split: str(scratch / f"{split}.csv") for split in ("valid", "test")}
    return {"path": str(source / "train.csv.gz"), **files, "columns": labels | columns}


def kuairand(source: Path, scratch: Path) -> dict:
    """The first 80% by time train, and the next 10% validate."""
    sides = {
        "users": (
            "user_id",
            ["user_active_degree", "follow_user_num_range", "register_days_range"],
        ),
        "videos": ("video_id", ["author_id", "video_type", "upload_type", "music_type"]),
    }
    columns = {
        "is_click": "label",
        "long_view": {"role": "label", "given": "is_click"},
        "is_like": "label",
        "play_time_ms": {"role": "label", "amount": True},
        "time_ms": "time",
        "duration_ms": {"role": "dense", "scale": "log", "bucket": True},
        **dict.fromkeys(["user_id", "video_id", "tab"], "categorical"),
        **{name: "categorical" for _, names in sides.values() for name in names},
    }
    side_files = {
        name: {"path": str(source / f"{name}.csv.gz"), "key": key, "columns": [key, *names]}
        for name, (key, names) in sides.items()
    }
    log = pl.read_csv(source / "log.csv.gz").sort("time_ms", maintain_order=True)
    valid, test = len(log) * 8 // 10, len(log) * 9 // 10
    files = {}
    for key, rows in {"path": log[:valid], "valid": log[valid:test], "test": log[test:]}.items():
        files[key] = str(scratch / f"{key}.csv")
        rows.write_csv(files[key])
    return {**files, "columns": columns, "side_files": side_files}


DATA = {"census": census, "kuairand": kuairand}


def alone(data: dict, target: str) -> dict:
    """With this one label, on the rows where it is defined."""
    columns = {
        n: {"role": c} if isinstance(c, str) else dict(c) for n, c in data["columns"].items()
    }
    kept = {n: c for n, c in columns.items() if c["role"] != "label" or n == target}
    files = {}
    if given := kept[target].pop("given", None):
        for key in ("path", "valid", "test"):
            files[key] = f"{data[key]}.{given}.csv"
            pl.read_csv(data[key]).filter(pl.col(given) == 1).write_csv(files[key])
    return data | files | {"columns": kept}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=DATA)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", default=[ALONE, *SEVERAL])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--split", choices=["valid", "test"], default="test")
    parser.add_argument("--set", nargs="+", default=[], help="as in model.dim=8")
    options = parser.parse_args()

    figures: dict[str, dict[str, list[float]]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        data = DATA[options.data](options.folder.resolve(), Path(scratch))
        targets = load_settings({"data": data}).data.named("label")
        for model in options.models:
            for target in [None] if model in SEVERAL else targets:
                own = alone(data, target) if target else data
                config = {"workdir": scratch, "data": own, "tracking": {"enabled": False}}
                for seed in range(options.seeds):
                    chosen = [
                        f"model.name={model.replace(ALONE, SEVERAL[0])}",
                        f"seed={seed}",
                        *options.set,
                    ]
                    result = train(load_settings(config, chosen), test=options.split == "test")
                    found = result[options.split]
                    print(*chosen, result["best_step"], result["steps"], found, file=sys.stderr)
                    for name, metrics in found.get("targets", {target: found}).items():
                        for metric in (m for m in SHOWN if m in metrics):
                            scores = figures.setdefault(model, {}).setdefault(
                                f"{name} {metric}", []
                            )
                            scores.append(metrics[metric])
    spreads = {
        model: {key: f"{fmean(s):.4f} ± {stdev(s) if s[1:] else 0:.4f}" for key, s in own.items()}
        for model, own in figures.items()
    }
    print(json.dumps(spreads, indent=1, ensure_ascii=False))


if __name__ == "__main__":
    main()
