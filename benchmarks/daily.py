"""A month of daily retraining on a synthetic catalogue that drifts, measured on each next day.

An item is on offer for five days. Its appeal is its own, so only its id can tell of it.
"""

import argparse
import json
import tempfile

import numpy as np
import polars as pl

import crossfield

NEW_A_DAY, LIFE, USERS, ROWS = 100, 5, 300, 20_000
CAP = 1000  # on each vocabulary, which the catalogue passes in its first week


def day_of(day: int) -> pl.DataFrame:
    appeal, random = (
        np.random.default_rng(0).normal(size=(2, 10**5)),
        np.random.default_rng(day + 1),
    )
    user = random.integers(USERS, size=ROWS)
    item = day * NEW_A_DAY + random.integers(LIFE * NEW_A_DAY, size=ROWS)
    clicked = random.logistic(size=ROWS) < appeal[0, item] + appeal[1, user] / 2 - 1
    return pl.DataFrame({"user": user, "item": item, "clicked": clicked})


def month(workdir: str, days: int, retrains: bool, *overrides: str) -> dict:
    columns = {"user": "categorical", "item": "categorical", "clicked": "label"}
    config = {
        "workdir": workdir,
        "data": {"columns": columns, "max_size": CAP},
        "model": {"name": "fm"},
        "train": {"epochs": 2, "final_pass": True},
        "tracking": {"enabled": False},
    }
    earlier, aucs, sizes = {}, [], []
    for day in range(days):
        if retrains or not day:
            result = crossfield.train(config, {"data.path": day_of(day)}, earlier, *overrides)
            earlier = dict.fromkeys(["train.init_from", "data.vocabulary_from"], result["run"])
        aucs.append(crossfield.evaluate(result["run"], day_of(day + 1))["metrics"]["auc"])
        sizes.append(result["parameters"])
    return {
        "auc_of_the_last_10_days": round(np.mean(aucs[-10:]), 3),
        "parameters_on_each_fifth_day": sizes[4::5],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=30)
    days = parser.parse_args().days
    with tempfile.TemporaryDirectory() as folder:
        result = {
            "frozen model": month(folder, days, False),
            "frozen vocabulary": month(folder, days, True),
            "expire_after=3": month(folder, days, True, "data.expire_after=3"),
        }
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
