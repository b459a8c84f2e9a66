"""Daily retraining from yesterday's run."""

import numpy as np
import polars as pl
import pytest
import torch

import crossfield
from crossfield.jobs.training.job import resume, train
from crossfield.pipeline.checkpoints.store import best_checkpoint
from crossfield.pipeline.config.load import load_settings
from crossfield.pipeline.data.encoder import Encoder
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.runs import Run


def train_day(folder, day, *overrides):
    """Synthetic: each day drops 20 items and brings 20. Earlier days' files are deleted."""
    random, appeal = np.random.default_rng(day), np.random.default_rng(99).normal(size=(2, 400))
    users, items = random.integers(300, size=2000), random.integers(300, size=2000) + 20 * day
    labels = random.random(2000) < 1 / (1 + np.exp(-appeal[0, users] - appeal[1, items]))
    for old in folder.glob("day*.csv"):
        old.unlink()
    rows = (f"{int(label)},u{u},i{i}" for label, u, i in zip(labels, users, items, strict=True))
    (folder / f"day{day}.csv").write_text("label,user,item\n" + "\n".join(rows))
    columns = {"label": "label", "user": "categorical", "item": "categorical"}
    config = {
        "workdir": str(folder),
        "data": {
            "path": str(folder / f"day{day}.csv"),
            "columns": columns,
            "min_count": 1,
            "test_fraction": 0.3,
        },
        "model": {"name": "fm"},
        "train": {"epochs": 1, "batch_size": 64, "tables": {"embedding": {"lr": 0.05, "l2": 0}}},
        "tracking": {"enabled": False},
    }
    return train(load_settings(config, overrides))


def following(name):
    return f"train.init_from={name}", f"data.vocabulary_from={name}"


def test_three_days_of_warm_starts_beat_a_cold_start(tmp_path):
    train_day(tmp_path, 0, "name=day0")
    train_day(tmp_path, 1, "name=day1", *following("day0"))
    warm = train_day(tmp_path, 2, "name=day2", *following("day1"))
    cold = train_day(tmp_path, 2)
    assert warm["rows"] == cold["rows"]
    assert warm["test"]["auc"] > cold["test"]["auc"] + 0.02


def test_old_rows_keep_their_weights_and_optimizer_state(tmp_path):
    train_day(tmp_path, 0, "name=old")
    train_day(tmp_path, 1, "name=new", *following("old"))
    runs = [Run.find(name, str(tmp_path)) for name in ("old", "new")]
    old, new = (best_checkpoint(run.trained()) for run in runs)
    values = Encoder.open(runs[0].encoding).values("item").to_pylist()
    gone = [row for row, value in enumerate(values) if value and int(value[1:]) < 20]
    before, after = old.read_table("vectors", "item"), new.read_table("vectors", "item")
    assert len(after) > len(before)
    assert torch.equal(after[gone], before[gone])
    assert not torch.equal(after[: len(before)], before)
    states = [c.read_all("table_state/rowwise_adagrad/")["vectors+linear/item"] for c in (old, new)]
    assert torch.equal(states[1][gone], states[0][gone])
    assert (states[0][gone] > 0).all()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["train.init_from=old"], "data.vocabulary_from=old"),
        ([*following("old"), "model.dim=4"], "model.dim"),
        ([*following("old"), "model.name=lr"], "model.name"),
        ([*following("old"), "train.tables.embedding.name=adagrad"], "train.tables.embedding.name"),
    ],
)
def test_a_mismatch_is_refused(tmp_path, overrides, message):
    train_day(tmp_path, 0, "name=old")
    with pytest.raises(UserError, match=message):
        train_day(tmp_path, 1, *overrides)
    assert [run.name for run in (tmp_path / "runs").iterdir()] == ["old"]


def scores(result, *items):
    return crossfield.load(result["run"]).predict([{"user": "u1", "item": item} for item in items])


def late_hit(folder):
    """Day 1, with a new item that is clicked 300 times in its held-out last rows."""
    random = np.random.default_rng(1)
    rows = [f"{n % 2},u{random.integers(300)},i{random.integers(300)}" for n in range(3000)]
    rows[2400::2] = [f"1,u{n},hit" for n in range(300)]
    rows[2401::2] = [f"0,u{n},i{n}" for n in range(300)]
    (folder / "late.csv").write_text("label,user,item\n" + "\n".join(rows))
    return f"data.path={folder / 'late.csv'}", "data.test_fraction=0.1"


def test_a_warm_start_is_measured_on_its_newest_rows_and_then_learns_them(tmp_path):
    first = train_day(tmp_path, 0, "name=old")
    new = train_day(tmp_path, 1, *following("old"), *late_hit(tmp_path))
    unlearnt = train_day(
        tmp_path, 1, *following("old"), *late_hit(tmp_path), "train.final_pass=false"
    )
    hit, made_up = scores(new, "hit", "made up")
    assert hit > made_up + 0.15 and new["final_pass_rows"] == 600
    assert len({*scores(unlearnt, "hit", "made up")}) == 1
    assert new["test"] == pytest.approx(unlearnt["test"], abs=0.02)
    pl.read_csv(tmp_path / "late.csv")[-300:].write_csv(tmp_path / "test.csv")
    before = crossfield.evaluate(first["run"], tmp_path / "test.csv")["metrics"]
    assert new["start"]["test"] == pytest.approx({key: before[key] for key in ("auc", "logloss")})


def test_resuming_repeats_neither_the_final_pass_nor_measures_after_it(tmp_path):
    done = train_day(tmp_path, 1, *late_hit(tmp_path), "train.final_pass=true")
    before = scores(done, "hit")
    again = resume(Run.find(done["run"]))
    assert again["test"] == done["test"] and scores(again, "hit") == before
    assert resume(Run.find(done["run"]), ["train.epochs=2"])["final_pass_rows"] == 600


def test_a_newcomer_takes_an_expired_row_and_starts_fresh(tmp_path):
    capped = "data.max_size=302", "data.expire_after=1"
    train_day(tmp_path, 0, "name=old", *capped, "train.final_pass=true")
    still = "train.tables.embedding.lr=1e-12"
    train_day(tmp_path, 1, "name=new", *following("old"), *capped, still)
    runs = [Run.find(name, str(tmp_path)) for name in ("old", "new")]
    before, after = (Encoder.open(run.encoding).values("item").to_pylist() for run in runs)
    taken = [row for row, value in enumerate(before) if after[row] != value]
    assert len(after) == 302 and len(taken) >= 18
    assert all(int(after[row][1:]) >= 300 or after[row] not in before for row in taken)
    old, new = (best_checkpoint(run.trained()).read_table("linear", "item") for run in runs)
    assert old[taken].abs().min() > 1e-5 > new[taken].abs().max()


def test_a_newcomer_inherits_no_crosses(tmp_path):
    crossed = "model={name: wide_deep, hidden: [4], crosses: [[user, item]]}"
    same = crossed, "data.max_size=302", "data.expire_after=1", "train.final_pass=true"
    train_day(tmp_path, 0, "name=old", *same, "train.tables.wide={name: sgd, lr: 9, l1: 0}")
    still = "train.tables.wide={name: sgd, lr: 1.0e-12, l1: 0}"
    train_day(tmp_path, 1, "name=new", *same, still, *following("old"))
    runs = [Run.find(name, str(tmp_path)) for name in ("old", "new")]
    users, items = (
        [Encoder.open(run.encoding).values(name).to_pylist() for run in runs]
        for name in ("user", "item")
    )
    stay = [torch.tensor([a == b for a, b in zip(*ids, strict=False)]) for ids in (users, items)]
    kept = torch.outer(*stay).flatten()
    tables = (best_checkpoint(run.trained()).read_table("wide", "user×item") for run in runs)
    old, new = (table[: len(kept)] for table in tables)
    torch.testing.assert_close(new[kept], old[kept])
    assert old[~kept].abs().max() > 0.01 > new[~kept].abs().max()


def test_tables_survive_a_feature_that_is_added_or_removed(tmp_path):
    deep = "model={name: deepfm, hidden: [4]}"
    train_day(tmp_path, 0, "name=old", deep, "data.columns.user=ignored")
    still = "train.tables.embedding.lr=1e-12"
    added = train_day(tmp_path, 0, "name=added", deep, still, *following("old"))
    assert "the table vectors+linear/user, the dense layers" in added["notes"][0]
    removed = train_day(tmp_path, 0, deep, still, *following("added"), "data.columns.user=ignored")
    runs = Run.find("old", str(tmp_path)), Run.find(removed["run"])
    old, new = (best_checkpoint(run.trained()).read_table("vectors", "item") for run in runs)
    torch.testing.assert_close(new[: len(old)], old)


@pytest.mark.parametrize("size", [1_000_000, 5000], ids=["exact", "hashed"])
def test_crosses_keep_their_weights_when_vocabularies_grow(tmp_path, size):
    crossed = f"model={{name: wide_deep, hidden: [4], crosses: [[user, item]], cross_size: {size}}}"
    wide = "train.tables.wide={name: adagrad, lr: 0.5, l1: 0}"
    old = train_day(tmp_path, 0, "name=old", crossed, wide)
    rows = pl.read_csv(tmp_path / "day0.csv")[:1000]
    still = [f"train.{key}.lr=1e-12" for key in ("optimizer", "tables.wide", "tables.embedding")]
    new = train_day(tmp_path, 1, crossed, wide, *still, *following("old"))
    np.testing.assert_allclose(
        *(crossfield.load(r["run"]).predict(rows) for r in (old, new)), atol=1e-5
    )
