"""Retrieval on a synthetic log in which each user walks round a ring of items."""

import json

import numpy as np
import polars as pl
import pytest
import torch
from typer.testing import CliRunner

import crossfield
from crossfield.jobs.cli import build_app
from crossfield.jobs.prepare import prepare
from crossfield.jobs.training.job import train
from crossfield.jobs.training.suiting import suited_to_data
from crossfield.models.retrieval.base import ITEMS, QUERIES
from crossfield.pipeline.config.load import load_settings
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.events import ignore
from crossfield.pipeline.serving import recommend
from crossfield.pipeline.tasks import held_out
from crossfield.pipeline.tasks.retrieval import LOG_CHANCES
from tests.support import train_on_ranks
from tests.user_item.logs import Posed

RING, USERS = 60, 240
SEQUENTIAL = "model={dim: 16, max_length: 4, dropout: 0, blocks: 1}", "train.optimizer.lr=0.01"
RECIPES = {
    "sasrec": SEQUENTIAL,
    "hstu": SEQUENTIAL,
    "two_tower": (
        "model={dim: 8, hidden: [32], output_dim: 8}",
        "train.optimizer.lr=0.01",
        "data.columns.recent={role: sequence, of: item, by: user, max_length: 1}",
        "data.columns.place=vector",
        "data.side_files.items={path: items.csv, key: item, columns: [item, place]}",
    ),
}


def walks():
    steps = [(u, (7 * u + t) % RING, t) for u in range(USERS) for t in range(6 + u % 5)]
    return pl.DataFrame(
        [(f"u{u}", f"i{i}", 1000 + 60 * t) for u, i, t in steps],
        ["user", "item", "time"],
        orient="row",
    )


def recipe(folder, name, *more):
    walks().sample(fraction=1, shuffle=True, seed=0).write_csv(folder / "log.csv")
    places = {f"i{i}": i for i in range(RING)} | {"new": 20.3}
    angles = {item: 2 * np.pi * place / RING for item, place in places.items()}
    lines = (f"{item},{np.cos(angle):.4f} {np.sin(angle):.4f}\n" for item, angle in angles.items())
    (folder / "items.csv").write_text("item,place\n" + "".join(lines))
    columns = {"user": "user", "item": "item", "time": "time"}
    config = {
        "workdir": str(folder),
        "data": {"path": str(folder / "log.csv"), "split": "leave_one_out", "columns": columns},
        "train": {"epochs": 5, "batch_size": 128, "precision": "fp32", "warmup_steps": 0},
        "tracking": {"enabled": False},
    }
    return load_settings(config, [f"model.name={name}", *RECIPES.get(name, ()), *more])


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return {name: train(recipe(tmp_path_factory.mktemp(name), name)) for name in RECIPES}


def command(*arguments):
    arguments = [*map(str, arguments), "--json"]
    return json.loads(
        CliRunner().invoke(build_app(arguments), arguments, catch_exceptions=False).stdout
    )


@pytest.mark.parametrize("name", RECIPES)
def test_the_next_item_is_found_for_users_and_for_strangers_from_an_export(results, name, tmp_path):
    assert results[name]["test"]["hr_at_10"] > 0.9
    assert crossfield.export(results[name]["run"], tmp_path / "export")["onnx"]
    found = command("recommend", tmp_path / "export", "--history", "i8,what,i9,i10", "--top", 5)
    items = [row["item"] for row in found["recommendations"]]
    assert found["unknown_items"] == 1 and "i11" in items and not {"i8", "i9", "i10"} & {*items}
    model = crossfield.load(tmp_path / "export")
    assert set(model.recommend(history=["what"])["source"]) == {"popular"}
    best = model.recommend("u3", top=4)
    np.testing.assert_allclose(model.predict(best.select("user", "item")), best["score"], atol=1e-5)
    assert (
        best["item"].to_list()
        == crossfield.load(results[name]["run"]).recommend("u3", top=4)["item"].to_list()
    )


def test_evaluating_the_test_rows_afterwards_does_not_show_the_model_their_items(results):
    last = walks().group_by("user").last()
    found = crossfield.evaluate(results["sasrec"]["run"], last)["metrics"]
    assert found == pytest.approx({key: results["sasrec"]["test"][key] for key in found})


def test_an_item_that_only_the_side_file_has_is_recommended_from_its_features(results):
    model = crossfield.load(results["two_tower"]["run"])
    assert "new" in model.recommend(history=["i19"], top=12)["item"]
    assert len(model.embeddings("item")) == RING + 1


def test_a_user_who_has_no_event_in_the_new_data_gets_popular_items(results, tmp_path):
    settings = recipe(
        tmp_path, "sasrec", f"data.vocabulary_from={results['sasrec']['run']}", "train.max_steps=1"
    )
    walks().filter(pl.col("user") != "u3").write_csv(tmp_path / "log.csv")
    found = crossfield.load(train(settings)["run"]).recommend(["u3", "u4"], top=1)
    assert found["source"].to_list() == ["popular", "model"]


def test_similar_items_are_the_nearest_of_the_embeddings(results, tmp_path):
    run = results["sasrec"]["run"]
    command("embeddings", run, "--field", "item", "--out", tmp_path / "items.parquet")
    stored = pl.read_parquet(tmp_path / "items.parquet")
    vectors = torch.nn.functional.normalize(torch.tensor(stored["vector"].to_list()))
    nearest = (vectors @ vectors[stored["value"].index_of("i5")]).argsort(descending=True)[1:4]
    found = command("similar", run, "--item", "i5", "--top", 3)["similar"]
    assert [row["item"] for row in found] == stored["value"].gather(nearest.numpy()).to_list()
    with pytest.raises(UserError, match="does not know the item what"):
        command("similar", run, "--item", "what")


@pytest.mark.parametrize(
    "case",
    [
        ("sasrec", "model.softmax_items=20"),
        ("hstu", "model.loss=sampled", "train.negatives=8"),
        ("two_tower",),
    ],
    ids=" ".join,
)
def test_two_workers_agree_with_one(tmp_path, case):
    settings = recipe(tmp_path, *case, "train.epochs=1", "train.sharding=table_wise")
    assert train_on_ranks(settings, 2)["test"] == pytest.approx(train(settings)["test"], abs=0.01)


def test_a_sparse_log_gets_more_dropout_unless_the_user_chose(tmp_path):
    chosen = recipe(tmp_path, "sasrec")
    dataset, default = prepare(chosen).dataset, load_settings({"model": {"name": "sasrec"}})
    assert suited_to_data(default, dataset, ignore).model.options["dropout"] == 0.5
    assert suited_to_data(chosen, dataset, ignore).model.options["dropout"] == 0


def test_an_epoch_predicts_every_training_item_but_each_users_first(tmp_path):
    posed, pairs = Posed(recipe(tmp_path, "sasrec")), []
    values = posed.task.values(posed.task.model.item)
    for batch in posed.batches(0, 0):
        targets = batch.bags["@candidates"].ids[batch.labels["label"]]
        pairs += zip(
            *(values.gather(ids.numpy()) for ids in (batch.bags["@history/item"].ids, targets)),
            strict=True,
        )
    assert len(pairs) == len(walks()) - 3 * USERS
    assert all((int(seen[1:]) + 1) % RING == int(target[1:]) for seen, target in pairs)


def test_the_papers_losses_set_one_target_against_unseen_items(tmp_path):
    posed = Posed(
        recipe(tmp_path, "sasrec", "model.loss=bce", "train.negatives=1", "model.temperature=null")
    )
    batch = next(posed.batches(0, 0))
    queries, items = torch.randn(len(batch.labels["label"]), 3), torch.randn(RING, 3)
    yes, no = ((queries * items[column]).sum(1).double() for column in batch.labels["label"].T)
    torch.testing.assert_close(
        posed.task.losses({QUERIES: queries, ITEMS: items}, batch.labels),
        (-yes.sigmoid().log() - (-no).sigmoid().log()).float(),
    )


def test_an_item_that_a_batch_repeats_is_not_its_own_negative(tmp_path):
    task = Posed(recipe(tmp_path, "two_tower", "model.temperature=0.5")).task
    queries, items, logs = torch.randn(4, 3), torch.randn(3, 3), -torch.rand(3)
    places = torch.tensor([0, 1, 0, 2])
    found = task.losses(
        {QUERIES: queries, ITEMS: items[places]}, {"label": 5 + places, LOG_CHANCES: logs[places]}
    )
    expected = torch.nn.functional.cross_entropy(
        queries @ items.T / 0.5 - logs, places, reduction="sum"
    )
    torch.testing.assert_close(found.sum(), expected)


@pytest.mark.parametrize("candidates", ["all", 7])
def test_ranks_from_vectors_are_those_from_scoring_each_pair(tmp_path, monkeypatch, candidates):
    monkeypatch.setattr(held_out, "TILE_ITEMS", 17)
    settings = recipe(
        tmp_path, "gmf", f"evaluation={{candidates: {candidates}, top_k: 3}}", "data.split=random"
    )
    posed, users, items = Posed(settings), torch.randn(USERS + 2, 4), torch.randn(RING + 2, 4)
    rows = held_out.Rows.of(posed.dataset, "test", posed.share)
    split = held_out.HeldOut(rows, posed.task.model, posed.task.interactions, settings.evaluation)
    queries = torch.cat([users[batch.bags["user"].ids] for batch in rows.batches(50)])
    expected = split.metrics(lambda u, i: (users[u] * items[i]).sum(1).numpy())
    assert split.metrics_of_vectors(queries, items) == pytest.approx(expected)


def test_a_large_catalogues_export_recommends_from_its_index(tmp_path, monkeypatch):
    monkeypatch.setattr(recommend, "INDEXED_FROM_ITEMS", 1000)
    random = np.random.default_rng(0)
    log = pl.DataFrame(
        {"user": random.integers(50, size=9000), "item": random.integers(3000, size=9000)}
    )
    data = {"path": log, "columns": {"user": "user", "item": "item"}}
    config = {"workdir": tmp_path, "data": data, "tracking": {"enabled": False}}
    run = crossfield.train(config, "model={name: gmf, dim: 8}", "train.epochs=1")["run"]
    assert crossfield.export(run, tmp_path / "export")["index"]["recall"] > 0.94
    indexed, exact = (crossfield.load(source) for source in (tmp_path / "export", run))
    both = indexed.recommend(top=20).join(exact.recommend(top=20), ["user", "item"])
    assert indexed._recommender._index and len(both) > 0.95 * 50 * 20
    np.testing.assert_allclose(both["score"], both["score_right"], atol=1e-5)


def test_an_amount_beside_the_log_changes_nothing(results, tmp_path):
    settings = recipe(tmp_path, "sasrec", "data.columns.seconds={role: label, amount: true}")
    log = pl.read_csv(tmp_path / "log.csv")
    log.with_columns(seconds=pl.int_range(pl.len()) % 9).write_csv(tmp_path / "log.csv")
    assert train(settings)["test"] == pytest.approx(results["sasrec"]["test"], abs=0.01)


def test_negatives_are_refused_beside_a_softmax_over_the_catalogue(tmp_path):
    with pytest.raises(UserError, match="negatives has no effect on sasrec: its loss is over"):
        train(recipe(tmp_path, "sasrec", "train.negatives=7"))


def test_rows_that_are_no_positives_are_refused(tmp_path):
    settings = recipe(tmp_path, "sasrec", "data.columns.clicked=label")
    walks().with_columns(clicked=pl.int_range(pl.len()) % 2).write_csv(tmp_path / "log.csv")
    with pytest.raises(UserError, match="some have clicked=0"):
        train(settings)
