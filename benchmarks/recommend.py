"""The top 10 for every user, beside the usual way: each user against every item, pair by pair."""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.common import CROSSFIELD
from benchmarks.predict import timed
from crossfield.jobs.training.job import train
from crossfield.pipeline.config.load import load_settings
from crossfield.pipeline.data.user_item.interactions import FIRST_ID
from crossfield.pipeline.serving.recommend import Recommender
from crossfield.pipeline.serving.scorer import Scorer
from crossfield.pipeline.tasks.user_item import pair_batch

USERS, ITEMS, ROWS = 6040, 3706, 1_000_209  # as MovieLens 1M
PAIRWISE_USERS = 200  # the time for all users is scaled up from these


def synthetic_log(file: Path) -> Path:
    random = np.random.default_rng(0)
    users, items = np.divmod(random.choice(USERS * ITEMS, ROWS, replace=False), ITEMS)
    ratings = random.integers(1, 6, ROWS)
    pl.DataFrame({"user": users, "item": items, "rating": ratings}).write_csv(file)
    return file


def pairwise_seconds_a_user(scorer: Scorer) -> float:
    features, started = scorer.model.features, time.perf_counter()
    items = np.arange(FIRST_ID, features.item.size)
    users = range(FIRST_ID, features.user.size)[:PAIRWISE_USERS]
    for user in users:
        (scores,) = scorer.scores(pair_batch(features, np.full_like(items, user), items)).values()
        scores.topk(10)
    return (time.perf_counter() - started) / len(users)


def measure(name: str, data: Path, scratch: Path) -> dict[str, float]:
    """The weights do not affect the time, so the model takes one step."""
    overrides = [f"data.path={data}", f"workdir={scratch}", f"model.name={name}"]
    overrides += ["tracking.enabled=false", "train.max_steps=1", "train.workers=1"]
    run = train(load_settings("movielens-ratings", overrides), test=False)["run"]
    command_seconds, cpu_seconds = timed([CROSSFIELD, "recommend", run, "--out", f"{run}/top.csv"])
    scorer = Scorer.open(run)
    started, recommender = time.perf_counter(), Recommender(scorer)
    pl.concat(recommender.recommend(None, 10))
    seconds = time.perf_counter() - started
    pairwise = pairwise_seconds_a_user(scorer) * recommender.users
    return {
        "users": recommender.users,
        "command_seconds": round(command_seconds, 2),
        "command_cpu_seconds": round(cpu_seconds, 2),
        "ranking_seconds": round(seconds, 2),
        "pairwise_seconds_estimated": round(pairwise, 1),
        "times_pairwise": round(pairwise / seconds, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="MovieLens ratings; unset: synthetic ones")
    parser.add_argument("--models", default="neumf,gmf,mf,i_autorec")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        data = options.data or synthetic_log(Path(folder) / "ratings.csv")
        results = {name: measure(name, data, Path(folder)) for name in options.models.split(",")}
    print(json.dumps({"synthetic": not options.data, **results}, indent=1))


if __name__ == "__main__":
    main()
