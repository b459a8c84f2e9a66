"""Which split each row of a user-item log is in, judged from its user, item and time alone."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from crossfield.pipeline.config.data import DataSettings
from crossfield.pipeline.data.manifest import SPLITS, Split

DROPPED = -1
_TRAIN = SPLITS.index("train")


def assign(keys: pl.DataFrame, data: DataSettings) -> tuple[NDArray[np.int8], list[str]]:
    """Each row's place in SPLITS, or DROPPED; and notes for the user.

    `keys` is in input order. It has `user` and `item` as integers, `split` for the files that the
    row is from, and `time` if the log has times.
    """
    splits = np.full(len(keys), DROPPED, np.int8)
    rows = keys.with_row_index("row")
    if "time" in keys.columns:
        rows = rows.sort("split", "time", maintain_order=True)
    pair = pl.col("user").cast(pl.UInt64) * 2**32 + pl.col("item")
    rows = rows.filter(pair.is_last_distinct())
    splits[rows["row"].to_numpy()] = rows["split"].to_numpy()
    notes = []
    if repeats := len(keys) - len(rows):
        notes.append(
            f"{repeats:,} rows repeat a user-item pair. The last row of each pair is kept."
        )
    if data.split == "leave_one_out":
        notes += _leave_out(rows.filter(pl.col("split") == _TRAIN), data, splits)
    return splits, notes


def _leave_out(log: pl.DataFrame, data: DataSettings, splits: NDArray[np.int8]) -> list[str]:
    """Each user's last row for the test, then for validation, as long as one is left to train."""
    wanted: list[Split] = [split for split in ("test", "valid") if not getattr(data, split)]
    notes = []
    if wanted and "time" not in log.columns:
        log = log[np.random.default_rng(data.seed).permutation(len(log))]
        notes.append(
            "The log has no times, so validation is one seeded random training item a user."
        )
    user = pl.col("user")
    for split in wanted:
        last = log.select(user.is_last_distinct() & ~user.is_first_distinct()).to_series()
        splits[log["row"].filter(last).to_numpy()] = SPLITS.index(split)
        if short := log["user"].n_unique() - int(last.sum()):
            notes.append(f"{short:,} users have too few items to give one to the {split} split.")
        log = log.filter(~last)
    return notes
