"""Daily retraining from yesterday's run."""

import numpy as np
import pytest
import torch

from crossfield.jobs.training.job import train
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
