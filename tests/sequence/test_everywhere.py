"""Sequence models from a synthetic log to their exports."""

from collections import defaultdict

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import crossfield
from crossfield.jobs.training.job import train
from crossfield.pipeline.config.load import load_settings
from crossfield.pipeline.errors import UserError
from tests.sequence.logs import COLUMNS, log_settings
from tests.support import resume_on_ranks, train_on_ranks, trainer_scores
from tests.user_item.logs import Posed

SMALL = "model.dim=4", "model.hidden=[8]", "train.optimizer.lr=0.02"


@pytest.mark.parametrize("model", ["name=din", "name=dien", "name=bst", "attend=din"])
def test_an_export_with_its_graph_measures_what_the_trainer_did(tmp_path, model):
    result = train(log_settings(tmp_path, f"model.{model}", *SMALL))
    assert crossfield.export(result["run"], tmp_path / "export")["onnx"]
    rows = pl.read_csv(tmp_path / "log.csv")
    of_run, of_export = (crossfield.evaluate(s, rows) for s in (result["run"], tmp_path / "export"))
    assert of_export["metrics"] == pytest.approx(of_run["metrics"])
    scores = crossfield.load(tmp_path / "export").predict(rows[-1:])
    expected = 1 / (1 + np.exp(-trainer_scores(result["run"])[-1:]))
    np.testing.assert_allclose(scores, expected, atol=1e-5)


def test_two_workers_and_a_resumed_run_agree_with_one(tmp_path):
    recipe = "model.name=bst", *SMALL, "model.dropout=0", "train.sharding=table_wise"
    alone = train(log_settings(tmp_path, *recipe, "train.epochs=2"))
    begun = train(log_settings(tmp_path, *recipe))
    resumed = resume_on_ranks(begun["run"], 2, "train.epochs=2")
    assert resumed["valid"] == pytest.approx(alone["valid"], abs=1e-3)


def test_twins_of_equal_time_do_not_give_away_labels_that_are_noise(tmp_path):
    """The control has each second twin a moment later, where its history holds the answer."""
    random, count = np.random.default_rng(0), 1500
    first = pl.DataFrame(
        {"label": random.integers(2, size=count), "user": range(count), "time": range(count)}
    ).with_columns(pl.col("time") * 2, item=pl.lit("i"))
    columns = {name: COLUMNS[name] for name in ("label", "user", "item", "time")} | {
        "user": "group",
        "recent": COLUMNS["recent"] | {"of": "item"},
    }

    def auc(delay):
        log = pl.concat([first, first.with_columns(pl.col("time") + delay)])
        data = {"path": log, "columns": columns, "split": "time", "test_fraction": 0.4}
        config = {"workdir": tmp_path, "data": data, "tracking": {"enabled": False}}
        recipe = "model.name=din", *SMALL, "train={batch_size: 64, epochs: 1, precision: fp32}"
        return crossfield.train(config, *recipe)["test"]["auc"]

    assert auc(0) == pytest.approx(0.5, abs=0.05) and auc(1) > 0.7


def positives(folder, *overrides, **columns):
    """Each user keeps to one third of the items. An item's shop and price are its own."""
    random, lines = np.random.default_rng(0), ["user,item,shop,price,time"]
    for user in range(150):
        for time, item in enumerate(3 * random.choice(40, 8, replace=False) + user % 3):
            lines.append(f"u{user},i{item},s{item % 6},{item},{time}")
    (folder / "log.csv").write_text("\n".join(lines))
    columns = {
        "user": "user",
        "item": "item",
        "shop": "categorical",
        "time": "time",
        "price": {"role": "dense", "tower": "item"},
        "recent": {"role": "sequence", "of": ["item", "shop"], "by": "user"},
    } | columns
    data = {"path": str(folder / "log.csv"), "split": "leave_one_out", "columns": columns}
    config = {"workdir": str(folder), "data": data, "tracking": {"enabled": False}}
    return load_settings(config, ["train.precision=fp32", "train.batch_size=64", *overrides])


def test_a_negative_is_an_unseen_item_with_its_own_features(tmp_path):
    posed = Posed(positives(tmp_path, "model.name=din", "train.negatives=3"))
    batch = next(posed.batches(0, 0))
    users, items, shops = (batch.bags[name].ids.numpy() for name in ("user", "item", "shop"))
    assert batch.labels["label"].tolist() == [1, 0, 0, 0] * 64
    assert (
        posed.task.interactions.ratings.toarray()[users, items] == batch.labels["label"].numpy()
    ).all()
    assert len({*zip(items, shops, batch.dense[:, 0].tolist(), strict=True)}) == len({*items})
    lengths = batch.bags["recent/item"].lengths.view(64, 4)
    assert lengths.any() and (lengths == lengths[:, :1]).all()


def test_a_negative_has_its_own_items_list(tmp_path):
    side = "data.side_files.items={path: items.csv, key: item, columns: [item, related]}"
    lines = (f"i{item},{'|'.join([f'i{item}'] * (1 + item % 3))}\n" for item in range(120))
    (tmp_path / "items.csv").write_text("item,related\n" + "".join(lines))
    related = {"role": "sequence", "of": "item"}
    batch = next(Posed(positives(tmp_path, "model.name=din", side, related=related)).batches(0, 0))
    ids, lengths, _ = batch.bags["related/item"]
    assert ids.equal(batch.bags["item"].ids.repeat_interleave(lengths))
    assert batch.gaps["related"].tolist() == [g for n in lengths for g in range(n, 0, -1)]


@pytest.mark.parametrize(("model", "by"), [("din", "item"), ("two_tower", "shop")])
def test_a_history_of_the_item_is_refused_where_it_would_give_the_item_away(tmp_path, model, by):
    fans = {"role": "sequence", "of": "user", "by": by}
    with pytest.raises(UserError, match=f"fans is built by {by}, so it describes the item"):
        Posed(positives(tmp_path, f"model.name={model}", fans=fans))


def test_a_log_of_positives_trains_a_click_model_on_two_workers(tmp_path):
    result = train_on_ranks(
        positives(tmp_path, "model.name=fm", "train.epochs=6", "train.patience=9"), 2
    )
    assert result["test"]["auc"] > 0.7
    assert crossfield.evaluate(result["run"], tmp_path / "log.csv")["rows"] == 1200


def test_a_feature_of_unknown_side_is_refused_on_a_log_of_positives(tmp_path):
    with pytest.raises(UserError, match=r"data\.columns\.price\.tower"):
        train(positives(tmp_path, "model.name=din", price="dense"))


def test_din_finds_that_a_candidate_is_among_the_last_few_items(tmp_path):
    random, seen, rows = np.random.default_rng(0), defaultdict(list), []
    for time, user in enumerate(random.integers(500, size=30_000)):
        last = seen[user][-5:]
        item = random.choice(last) if last and random.random() < 0.4 else random.integers(200)
        chance = 0.85 if item in last else 0.15
        rows.append((int(random.random() < chance), int(user), int(item), time, chance))
        seen[user].append(item)
    log = pl.DataFrame(rows, ["label", "user", "item", "time", "chance"], orient="row")
    columns = {"label": "label", "user": "categorical", "item": "categorical", "time": "time"}
    columns["recent"] = {"role": "sequence", "of": "item", "by": "user", "max_length": 5}
    config = {"workdir": tmp_path, "data": {"path": log, "columns": columns}}
    result = crossfield.train(config, "model.name=din", "tracking.enabled=false")
    best = roc_auc_score(log["label"][-3000:], log["chance"][-3000:])
    assert result["test"]["auc"] > best - 0.02 > 0.8
