"""Makes a format version's fixtures from synthetic rows: python -m tests.formats.make v2

They are made in MADE_IN, so that they hold nobody's paths. A released version's are never remade.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import crossfield
from crossfield.jobs.training.job import train
from crossfield.pipeline.config.load import load_settings
from tests.formats.readings import MADE_IN, READINGS, unpacked
from tests.support import COLUMNS, train_on_ranks, write_small
from tests.user_item.logs import tastes, write

COMMON = ["workdir=.", "tracking.enabled=false", "train.precision=fp32", "train.batch_size=32"]
CLICKS = {
    "path": "raw/clicks.csv",
    "skip_malformed": True,
    "negative_rate": 0.8,
    "columns": COLUMNS
    | {
        "place": {"role": "categorical", "hash_size": 7},
        "age": {"role": "dense", "scale": "quantile"},
        "when": "time",
        "weekday": {"role": "categorical", "source": "when", "part": "weekday"},
        "importance": "weight",
        "visit": "group",
    },
    "side_files": {"users": {"path": "users.csv", "key": "user", "columns": ["user", "age"]}},
}
RATINGS = {
    "path": "raw/ratings.csv",
    "test": "raw/held_out.csv",
    "test_negatives": "raw/negatives.txt",
    "split": "leave_one_out",
    "columns": {
        "user": "user",
        "item": "item",
        "stars": {"role": "label", "rating": True},
        "when": "time",
        "name": "title",
    },
}


def write_clicks(path, rows, seed, ids):
    table = pl.read_csv(write_small(path, rows, seed, ids), infer_schema=False)
    row = np.arange(rows)
    more = {"when": 1_800_000_000 + 40_000 * row, "importance": 1 + row % 3, "visit": row // 4}
    table.hstack(pl.DataFrame(more)).write_csv(path)


def write_raw(raw):
    write_clicks(raw / "clicks.csv", 160, 0, 6)
    with open(raw / "clicks.csv", "a") as file:
        file.write("1,u0,i0,p0,dear,1,,,,1800000000,1,0\n")
    write_clicks(raw / "next_day.csv", 80, 1, 8)
    write_clicks(raw / "rows.csv", 8, 2, 8)
    write(raw / "users.csv", [("user", "age"), *((f"u{u}", 20 + u * u) for u in range(6))], ",")

    header = tuple(RATINGS["columns"])
    rows = [(*row, f"Item {row[1]}") for row in tastes(users=8, items=12, each=6)]
    held_out = {row[0]: row for row in rows}.values()
    write(raw / "ratings.csv", [header, *(row for row in rows if row not in held_out)], ",")
    write(raw / "held_out.csv", [header, *held_out], ",")
    items = {row[1] for row in rows}
    unseen = {user: sorted(items - {r[1] for r in rows if r[0] == user}) for user, *_ in held_out}
    lists = [(f"({user},{item})", *unseen[user][:3]) for user, item, *_ in held_out]
    write(raw / "negatives.txt", lists)


def make(archive):
    MADE_IN.mkdir()
    os.chdir(MADE_IN)
    os.environ["LOGNAME"] = "crossfield"
    write_raw(Path("raw"))
    small = [*COMMON, "train.epochs=2", "model.dim=4"]
    deepfm = ["name=clicks", "model.hidden=[8]", "train.workers=2", "train.sharding=row_wise"]
    train_on_ranks(load_settings({"data": CLICKS}, [*small, *deepfm]), 2)
    train(load_settings({"data": RATINGS}, [*small, "name=ranking", "model.name=gmf"]))
    for run, name in ("clicks", "fp32"), ("clicks", "int8"), ("ranking", "ranking"):
        crossfield.export(run, f"exports/{name}", int8=name == "int8", workdir=".")
        shutil.rmtree(f"exports/{name}/code")
    shutil.make_archive(str(archive.with_suffix("")), "zip", MADE_IN)
    os.chdir(archive.parent)
    shutil.rmtree(MADE_IN)

    recorded = {}
    for name, reading in READINGS.items():
        with tempfile.TemporaryDirectory() as scratch:
            recorded[name] = reading(unpacked(archive, Path(scratch)))
    lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in recorded.items()]
    archive.with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    archive = Path(__file__).with_name(f"{sys.argv[1]}.zip")
    assert not archive.exists(), f"{archive} exists, and must not be remade"
    make(archive)
