"""Small trained models, and the ways to score with their exports."""

import numpy as np
import onnxruntime
import polars as pl

import crossfield
from docs import score_with_onnx
from tests.support import train_small, write_small

ROWS, TEST_ROWS = 2500, 1000
# High rates, so that a few steps spread the scores far beyond the tests' tolerance.
QUICK = (
    "data.valid_fraction=0.1", "data.test_fraction=0.4", "train.optimizer.lr=0.02",
    "train.tables.embedding.lr=0.1",
)  # fmt: skip


def train_clicks(workdir, *overrides):
    """The run's result, and its raw test rows as text."""
    data = workdir / "small.csv"
    if not data.exists():
        write_small(data, ROWS)
    result = train_small(workdir, *QUICK, *overrides)
    return result, pl.read_csv(data, infer_schema=False).tail(TEST_ROWS)


def train_pairs(workdir, name):
    """A user-item model's result, and the raw rows of its test file."""
    random = np.random.default_rng(0)
    users, items = np.divmod(random.permutation(100 * 150)[: ROWS + 2 * TEST_ROWS], 150)
    ratings = 1 + users % 3 + items % 2 + random.integers(2, size=len(users))
    rows = pl.DataFrame({"user": users, "item": items, "rating": ratings}).cast(pl.String)
    rows[:-TEST_ROWS].write_csv(workdir / "log.csv")
    rows[-TEST_ROWS:].write_csv(workdir / "held_out.csv")
    rating = {"role": "label", "rating": True}
    data = {"path": workdir / "log.csv", "test": workdir / "held_out.csv"}
    config = {
        "workdir": str(workdir),
        "data": {key: str(file) for key, file in data.items()}
        | {"columns": {"user": "user", "item": "item", "rating": rating}},
        "model": {"name": name, "dim": 4},
        "train": {"epochs": 2, "batch_size": 256, "precision": "fp32", "optimizer": {"lr": 0.05}},
        "tracking": {"enabled": False},
    }
    return crossfield.train(config), rows[-TEST_ROWS:]


def onnx_scorer(export):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(export / "model.onnx", options)

    def score(rows):
        inputs = score_with_onnx.encode(export, rows.fill_null("").to_dict(as_series=False))
        return session.run(["score"], inputs)[0]

    return score


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits.astype(np.float64)))
