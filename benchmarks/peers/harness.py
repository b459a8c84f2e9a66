"""What the three libraries' drivers share. Each is a script that ends by printing JSON:

run_PEER.py job ROWS FOLDER       DeepFM from raw Criteo rows to test AUC, in one epoch
run_PEER.py models ROWS [MODEL…]  training rows/s of those models that the library has

The peers get their quickest settings: no L2, fused Adam, and no metrics during training.
"""

import json
import sys
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sizes import BATCH, CATEGORIES, COLUMNS, COUNTS, MIN_COUNT, splits
from sklearn.metrics import log_loss, roc_auc_score

SECONDS_A_MODEL = 3


@dataclass(frozen=True)
class Rows:
    ids: dict[str, np.ndarray]
    labels: np.ndarray
    vocabulary_sizes: dict[str, int]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, part: slice) -> Rows:
        ids = {name: column[part] for name, column in self.ids.items()}
        return Rows(ids, self.labels[part], self.vocabulary_sizes)

    def split(self) -> list[Rows]:
        return [self[part] for part in splits(len(self)).values()]

    def metrics(self, scores: np.ndarray) -> dict:
        return {"auc": roc_auc_score(self.labels, scores), "logloss": log_loss(self.labels, scores)}


def read_buckets(path: Path | str) -> pd.DataFrame:
    """Counts above 2 become ⌊ln² x⌋, as in Crossfield and FuxiCTR."""
    frame = pd.read_csv(path, sep="\t", names=COLUMNS, dtype=dict.fromkeys(CATEGORIES, "category"))
    for name in COUNTS:
        counts = frame[name]
        frame[name] = counts.mask(counts > 2, np.floor(np.log(counts.clip(lower=1)) ** 2))
    return frame


def encode(path: Path) -> Rows:
    """For the libraries that leave this to their users. Values rare in training share id 0."""
    frame = read_buckets(path)
    labels, train = frame.pop("label").to_numpy(np.float32), splits(len(frame))["train"]
    ids, sizes = {}, {}
    for name, column in frame.items():
        codes, values = column.factorize(use_na_sentinel=False)
        frequent = np.flatnonzero(np.bincount(codes[train]) >= MIN_COUNT)
        id_of_code = np.zeros(len(values), np.int32)
        id_of_code[frequent] = 1 + np.arange(len(frequent))
        ids[name], sizes[name] = id_of_code[codes], 1 + len(frequent)
    return Rows(ids, labels, sizes)


def fused_adam(parameters: object) -> torch.optim.Adam:
    return torch.optim.Adam(parameters, lr=1e-3, fused=True)


def rows_per_s(train: Callable[[Rows], object], rows: Rows) -> int:
    """One step warms up, the next tells how many fit the time, and those are timed."""

    def seconds(steps: int) -> float:
        started = time.perf_counter()
        train(rows[: steps * BATCH])
        return time.perf_counter() - started

    seconds(1)
    steps = min(max(round(SECONDS_A_MODEL / seconds(1)), 3), len(rows) // BATCH - 2)
    return round(steps * BATCH / seconds(steps))


def main(
    job: Callable[[Path, Path], dict],
    trainer: Callable[[str, Rows], Callable[[Rows], object]],
    models: Collection[str],
) -> None:
    command, path, *rest = sys.argv[1:]
    if command == "job":
        result = job(Path(path), Path(*rest))
    else:
        rows = encode(Path(path)).split()[0]
        result = {name: rows_per_s(trainer(name, rows), rows) for name in rest if name in models}
    print("\n" + json.dumps(result))
