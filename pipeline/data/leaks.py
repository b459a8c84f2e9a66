"""Finds a column that gives the label away."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl

from crossfield.pipeline.data.checked import read_table
from crossfield.pipeline.data.manifest import Dataset

DECISIVE_AUC = 0.98
FEWEST_OF_A_CLASS = 10
JUDGED_ROWS = 32_768


class Classes(NamedTuple):
    rows: np.ndarray  # those that have a label
    positive: np.ndarray  # for each of them

    @classmethod
    def of(cls, labels: np.ndarray) -> Classes | None:
        """Above the median or not, or None if that leaves too few of either to judge by."""
        labels = labels[rows := ~np.isnan(labels)]
        middle = np.median(labels) if len(labels) else 0
        positive = labels > middle if (labels > middle).any() else labels >= middle
        is_enough = min(positive.sum(), (~positive).sum()) >= FEWEST_OF_A_CLASS
        return cls(rows, positive) if is_enough else None


def auc(scores: np.ndarray, positive: np.ndarray) -> float:
    ranks, count = pl.Series(scores).rank().to_numpy(), int(positive.sum())
    return float((ranks[positive].mean() - (count + 1) / 2) / (len(scores) - count))


def auc_of_numbers(numbers: np.ndarray, positive: np.ndarray) -> float:
    """Of the numbers as scores, in whichever direction is better."""
    return 0.5 + abs(auc(np.nan_to_num(numbers, nan=-np.inf), positive) - 0.5)


def auc_of_ids(ids: np.ndarray, positive: np.ndarray) -> float:
    """Of each id's rate in a random half of the rows, as the score of the other half's."""
    half, scores = np.random.default_rng(0).random(len(ids)) < 0.5, np.empty(len(ids))
    ids = np.unique(ids, return_inverse=True)[1] if ids.max() > 16 * len(ids) else ids
    for rows in (half, ~half):
        hits, counts = (
            np.bincount(ids[rows], of[rows], ids.max() + 1) for of in (positive, ids >= 0)
        )
        scores[~rows] = ((hits + positive.mean()) / (counts + 1))[ids[~rows]]
    return auc(scores, positive)


def implies_positive(present: np.ndarray, positive: np.ndarray) -> bool:
    """Whether nearly all of these rows are positive, and too many of them for chance."""
    count, rate = int(present.sum()), positive.mean()
    exceptions = int((present & ~positive).sum())
    return bool(exceptions <= 0.03 * (1 - rate) * count and rate**count < 1e-6)


def leak_notes(dataset: Dataset) -> list[str]:
    """From the first training rows."""
    rows, notes = read_table(dataset.files("train")[0], rows=range(JUDGED_ROWS)), {}
    encoding = dataset.encoding
    judges: dict[str, Callable[[np.ndarray, np.ndarray], float]] = {
        f"ids/{field.name}": auc_of_ids for field in encoding.fields if field.pooling == "one"
    }
    judges |= {f"dense/{name}": auc_of_numbers for name in encoding.dense}
    for target in encoding.targets:
        if (classes := Classes.of(pl.Series(rows[target.column]).to_numpy())) is None:
            continue
        for column, judge in judges.items():
            found = judge(pl.Series(rows[column]).to_numpy()[classes.rows], classes.positive)
            name = column.partition("/")[2]
            if found >= DECISIVE_AUC:
                notes[name, target.name] = (
                    f"{name} alone nearly decides {target.name} (AUC {found:.3f}). If it is known "
                    f"only afterwards, these metrics are too good: set data.columns.{name}=ignored."
                )
    return list(notes.values())
