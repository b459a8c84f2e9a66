"""Training on a small synthetic log, then predicting and recommending."""

import json

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from crossfield.jobs.cli import build_app
from crossfield.jobs.training.job import train
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.serving import recommend
from crossfield.pipeline.serving.recommend import Recommender
from crossfield.pipeline.serving.scorer import Scorer
from tests.support import train_on_ranks
from tests.user_item.logs import settings_for, tastes

RATINGS = "movielens-ratings", "data.valid_fraction=0.1", "model.dim=8"
RANKING = "movielens-ranking", "model.dim=8", "evaluation.candidates=all", "train.batch_size=512"
AUTOREC = (
    *RATINGS,
    "train.epochs=10",
    "train.tables.encoder={lr: 0.02, l2: 0.01}",
    "train.tables.decoder={lr: 0.3, l2: 0.01}",
)
RECIPES = {
    "mf": (
        *RATINGS,
        "train.batch_size=256",
        "train.epochs=6",
        "train.tables.embedding={lr: 0.2, l2_sum: 2}",
    ),
    "i_autorec": (*AUTOREC, "train.batch_size=13"),
    "u_autorec": (*AUTOREC, "train.batch_size=59"),
    "neumf": (
        *RANKING,
        "model.mlp_dim=8",
        "model.hidden=[8,4]",
        "train.epochs=1",
        "train.stages.gmf.epochs=4",
        "train.stages.gmf.batch_size=512",
        "train.stages.mlp.epochs=1",
    ),
}


def recipe(folder, name, *more):
    preset, *overrides = RECIPES[name]
    (folder / "movies.dat").write_text("i3::Three, the film::Drama\ni4::Four::Drama\n")
    return settings_for(folder, preset, tastes(), f"model.name={name}", *overrides, *more)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return {name: train(recipe(tmp_path_factory.mktemp(name), name)) for name in RECIPES}


def test_the_models_learn(results):
    spread = np.std([row[2] for row in tastes()])
    for name in ("mf", "i_autorec", "u_autorec"):
        assert results[name]["test"]["rmse"] < 0.8 * spread, name
    ranking = results["neumf"]["test"]
    assert ranking["hr_at_10"] > ranking["popularity_hr_at_10"] + 0.2


@pytest.mark.parametrize("name", ["u_autorec", "neumf"])
def test_two_workers_agree_with_one(results, tmp_path, name):
    """AutoRec's last batch has one row, so one worker has none."""
    settings = recipe(tmp_path, name, "train.sharding=table_wise")
    result = train_on_ranks(settings, 2)
    assert result["workers"] == 2
    assert result["test"] == pytest.approx(results[name]["test"], abs=1e-3)


@pytest.mark.parametrize("name", RECIPES)
def test_recommendations_are_the_best_predictions_among_unseen_items(results, name, monkeypatch):
    monkeypatch.setattr(recommend, "TILE_USERS", 25)
    monkeypatch.setattr(recommend, "TILE_ITEMS", 17)
    scorer = Scorer.open(results[name]["run"])
    found = pl.concat(Recommender(scorer).recommend(None, top=5))
    assert pl.concat(Recommender(scorer).recommend([], top=5)).schema == found.schema
    log = pl.DataFrame([row[:2] for row in tastes()], ["user", "item"], orient="row")
    grid = log.select("user").unique().join(log.select("item").unique(), how="cross")
    unseen = grid.join(log, ["user", "item"], "anti")
    unseen = unseen.with_columns(predicted=scorer.score(unseen))
    matched = found.join(unseen, ["user", "item"])
    assert len(matched) == 60 * 5
    np.testing.assert_allclose(matched["score"], matched["predicted"], atol=1e-5)
    best = unseen.sort("user", "predicted", descending=[False, True]).group_by("user").head(5)
    expected = best.sort("user", maintain_order=True)["predicted"]
    np.testing.assert_allclose(found.sort("user", "rank")["score"], expected, atol=1e-5)


def run(*arguments):
    arguments = ["recommend", *map(str, arguments)]
    return CliRunner().invoke(build_app(arguments), arguments, catch_exceptions=False).stdout


def test_the_command_marks_an_unknown_user_and_runs_out_of_items(results):
    folder = results["neumf"]["run"]
    rows = json.loads(run(folder, "--user", "u1", "--user", "x", "--top", 99, "--json"))
    known, unknown = pl.DataFrame(rows["recommendations"]).partition_by("user")
    assert (len(known), set(known["source"])) == (40 - 14, {"model"})
    assert (len(unknown), set(unknown["source"]), set(unknown["score"])) == (
        40,
        {"popular"},
        {None},
    )
    assert unknown.filter(item="i3")["title"].item() == "Three, the film"
    log = pl.DataFrame(tastes(), ["user", "item", "rating", "time"], orient="row")
    trained = log.sort("time").group_by("user").head(12)["item"].to_list()
    counts = [trained.count(item) for item in unknown["item"]]
    assert counts == sorted(counts, reverse=True)
    assert "User x is unknown" in run(folder, "--user", "x")


def test_the_command_writes_all_users_and_spares_other_files(results, tmp_path):
    folder, out = results["mf"]["run"], tmp_path / "top.csv"
    for _ in range(2):
        assert "180 recommendations for 60 users" in run(folder, "--top", 3, "--out", out)
    assert pl.read_csv(out).columns == ["user", "rank", "item", "title", "source", "score"]
    out.write_text("something,else\n")
    with pytest.raises(UserError, match="exists"):
        run(folder, "--out", out)
    assert out.read_text() == "something,else\n"
