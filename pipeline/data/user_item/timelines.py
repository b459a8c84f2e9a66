"""Each user's known items in order of time, and the windows that a model is trained on."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from crossfield.pipeline.data.manifest import FIRST_ID
from crossfield.pipeline.data.user_item.events import Events
from crossfield.pipeline.data.user_item.interactions import Ids


class Windows(NamedTuple):
    """Runs of events. Each event's target is the one after it."""

    starts: Ids
    lengths: Ids
    targets: Ids  # how many of them are to be predicted


@dataclass(frozen=True)
class Timelines:
    users: Ids
    items: Ids
    times: NDArray[np.float64]  # where the log has none, the events' numbers
    splits: NDArray[np.int8]
    starts: Ids  # of each user id's events, and then their end

    @classmethod
    def of(cls, events: Events, chosen: NDArray[np.bool_] | bool = True) -> Timelines:
        kept = (events.items >= FIRST_ID) & chosen
        users, times = events.users[kept], events.times[kept]
        if np.isnan(times).any():
            times = np.arange(len(times), dtype=np.float64)
        starts = users.searchsorted(np.arange(events.shape[0] + 1))
        return cls(users, events.items[kept], times, events.splits[kept], starts)

    def windows(self, max_length: int, is_target: NDArray[np.bool_]) -> Windows:
        """Cut from each user's newest event back, so that every target is in exactly one."""
        inputs = (np.diff(self.starts) - 1).clip(min=0)
        counts = -(-inputs // max_length)
        users = np.arange(len(counts)).repeat(counts)
        back = np.arange(len(users)) - (counts.cumsum() - counts)[users]
        stops = self.starts[users + 1] - 1 - back * max_length
        starts = np.maximum(stops - max_length, self.starts[users])
        before = is_target.cumsum()
        targets = before[stops] - before[starts]
        return Windows(*(column[targets > 0] for column in (starts, stops - starts, targets)))

    def ends_before(self, users: Ids, items: Ids, splits: list[int]) -> Ids:
        """Where each pair first occurs in these splits, or else the end of its user's events."""
        held = np.flatnonzero(np.isin(self.splits, splits))
        keys, firsts = np.unique(_keys(self.users[held], self.items[held]), return_index=True)
        wanted, ends = _keys(users, items), self.starts[users + 1]
        if not len(keys):
            return ends
        places = keys.searchsorted(wanted).clip(max=len(keys) - 1)
        return np.where(keys[places] == wanted, held[firsts[places]], ends)


def _keys(users: Ids, items: Ids) -> Ids:
    return users.astype(np.int64) << 32 | items
