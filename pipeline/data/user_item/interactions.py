"""The log as sparse user × item matrices, for training, evaluation and recommending.

They are made from the events. An export holds less, in `encoding/history.parquet`, which has a row
for each user id: `items` and `ratings` of the training split, and the `held_out` items of the other
two. So does everything of format version 1.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import csr_array

from crossfield.pipeline.data.checked import read_table, write_table
from crossfield.pipeline.data.manifest import FIRST_ID, SPLITS, Dataset, Encoding, Split
from crossfield.pipeline.data.user_item.events import HISTORY_FILE, Events, matrix_shape
from crossfield.pipeline.storage import Location

Ids = NDArray[np.integer]


class Pairs(NamedTuple):
    """The rows of a split, in order."""

    users: Ids
    items: Ids
    ratings: NDArray[np.number]

    @classmethod
    def read(cls, dataset: Dataset, split: Split) -> Pairs:
        raw, label = dataset.encoding.raw, dataset.encoding.targets[0].column
        names = [f"ids/{raw.named('user')[0]}", f"ids/{raw.named('item')[0]}", label]
        shards = [read_table(file, names) for file in dataset.files(split)]
        if not shards:
            return cls(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, np.float32))
        return cls(*(column.to_numpy() for column in pa.concat_tables(shards).columns))

    @classmethod
    def of_splits(cls, dataset: Dataset, splits: Iterable[Split]) -> Pairs:
        return cls(*map(np.concatenate, zip(*(cls.read(dataset, s) for s in splits), strict=True)))

    @property
    def known(self) -> NDArray[np.bool_]:
        """The rows whose user and item both have an id of their own."""
        return (self.users >= FIRST_ID) & (self.items >= FIRST_ID)

    def matrix(self, shape: tuple[int, int]) -> csr_array:
        """Of a repeated pair, the last rating stays."""
        rows = np.flatnonzero(self.known)[::-1]
        users, items, ratings = self.users[rows], self.items[rows], self.ratings[rows]
        _, last = np.unique(users.astype(np.int64) << 32 | items, return_index=True)
        return csr_array((ratings[last], (users[last], items[last])), shape)


@dataclass(frozen=True)
class Interactions:
    """Each row's items ascend. A rating of 0 is stored like any other."""

    ratings: csr_array  # of the training split: all that a model is ever shown
    held_out: csr_array  # True for the pairs of validation and test

    @classmethod
    def of(cls, events: Events) -> Interactions:
        trained = events.splits == SPLITS.index("train")
        ratings, held_out = (
            Pairs(events.users[rows], events.items[rows], events.ratings[rows]).matrix(events.shape)
            for rows in (trained, ~trained)
        )
        return cls(ratings, pattern(held_out))

    @classmethod
    def read(cls, encoding: Location) -> Interactions:
        if (stored := Encoding.read(encoding)).events:
            return cls.of(Events.read(encoding))
        shape = matrix_shape(stored)
        table = read_table(encoding / HISTORY_FILE)
        items, ratings, held_out = (column.combine_chunks() for column in table.columns)
        trained = np.array(ratings.values), np.array(items.values), np.array(items.offsets)
        held = np.array(held_out.values), np.array(held_out.offsets)
        return cls(
            csr_array(trained, shape), csr_array((np.ones(len(held[0]), bool), *held), shape)
        )

    def write(self, encoding: Location) -> None:
        ratings, held_out = self.ratings, self.held_out
        lists = pa.LargeListArray.from_arrays
        columns = {
            "items": lists(ratings.indptr, ratings.indices.astype(np.int32)),
            "ratings": lists(ratings.indptr, ratings.data),
            "held_out": lists(held_out.indptr, held_out.indices.astype(np.int32)),
        }
        write_table(pa.table(columns), encoding / HISTORY_FILE)

    def without_ratings(self) -> Interactions:
        """The same pairs, each rated 1."""
        return replace(self, ratings=pattern(self.ratings).astype(np.float32))

    def seen(self) -> csr_array:
        """True for the pairs of every split."""
        return pattern(self.ratings) + self.held_out

    def popularity(self) -> Ids:
        """For each item id, its users in the training split."""
        return np.bincount(self.ratings.indices, minlength=self.ratings.shape[1])


def pattern(matrix: csr_array) -> csr_array:
    return csr_array((np.ones(matrix.nnz, bool), matrix.indices, matrix.indptr), matrix.shape)
