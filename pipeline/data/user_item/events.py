"""Each user's events in order of time, repeats and all.

The files of `encoding/events/` each hold all rows of some users. Users without an id are in none.
"""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from crossfield.pipeline.data.checked import read_table, write_table
from crossfield.pipeline.data.manifest import SPLITS, Encoding, Split
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.storage import Location
from crossfield.pipeline.versioned import write_versioned

EVENTS_FOLDER, HISTORY_FILE = "events", "history.parquet"


@dataclass(frozen=True)
class Events:
    """Sorted by user, then by time, then by place in the input. Those without a time come last."""

    shape: tuple[int, int]  # the numbers of user and item ids
    users: NDArray[np.int32]
    items: NDArray[np.int32]  # held-out ones may be unseen
    times: NDArray[np.float64]  # NaN where there is none
    splits: NDArray[np.int8]  # places in SPLITS
    rows: NDArray[np.int64]  # within the split's shards, which hold the other columns
    ratings: NDArray[np.float32]  # NaN outside the training split

    @classmethod
    def read(cls, folder: Location) -> Events:
        """From a data set's `encoding/`, or a copy of it."""
        encoding = Encoding.read(folder)
        if not encoding.events:
            raise UserError(f"{folder.parent} does not keep its users' events in order.")
        table = pa.concat_tables(read_table(folder / name) for name in encoding.events)
        columns = {name: table[name].to_numpy() for name in table.column_names}
        order = columns["users"].argsort(kind="stable")
        return cls(matrix_shape(encoding), **{name: of[order] for name, of in columns.items()})

    def write(self, folder: Location) -> None:
        """In place of those that a copy of an encoding has."""
        drop_events(folder)
        columns = {field.name: getattr(self, field.name) for field in fields(self)[1:]}
        write_table(
            pa.table(columns), folder / (name := f"{EVENTS_FOLDER}/all.parquet"), compression="lz4"
        )
        _list_events(folder, [name])

    def of_splits(self, splits: Iterable[Split]) -> NDArray[np.bool_]:
        return np.isin(self.splits, [SPLITS.index(split) for split in splits])

    @cached_property
    def starts(self) -> NDArray[np.intp]:
        """Of each user id's events, and then their end."""
        return self.users.searchsorted(np.arange(self.shape[0] + 1))


def matrix_shape(encoding: Encoding) -> tuple[int, int]:
    sizes = {field.name: field.size for field in encoding.fields}
    return sizes[encoding.raw.named("user")[0]], sizes[encoding.raw.named("item")[0]]


def drop_events(folder: Location) -> None:
    (folder / HISTORY_FILE).delete()
    (folder / EVENTS_FOLDER).delete()
    _list_events(folder, [])


def _list_events(folder: Location, files: list[str]) -> None:
    encoding = Encoding.read(folder).model_copy(update={"events": files})
    write_versioned(encoding, folder / "encoding.json")
