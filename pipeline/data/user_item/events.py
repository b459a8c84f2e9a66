"""Each user's events in order of time, repeats and all.

The files of `encoding/events/` each hold all rows of some users. Users without an id are in none.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from crossfield.pipeline.data.checked import read_table
from crossfield.pipeline.data.manifest import Encoding
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.storage import Location

EVENTS_FOLDER = "events"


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

    @cached_property
    def starts(self) -> NDArray[np.intp]:
        """Of each user id's events, and then their end."""
        return self.users.searchsorted(np.arange(self.shape[0] + 1))


def matrix_shape(encoding: Encoding) -> tuple[int, int]:
    sizes = {field.name: field.size for field in encoding.fields}
    return sizes[encoding.raw.named("user")[0]], sizes[encoding.raw.named("item")[0]]
