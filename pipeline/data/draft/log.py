"""Finds what makes a table a log: who, what and when."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from crossfield.pipeline.data.draft.ids import is_named_amount, is_named_id
from crossfield.pipeline.data.draft.profile import FEW, Guess, Profile, words_of
from crossfield.pipeline.data.draft.times import read_times

_NAMES = {
    "user": "u|user|visitor|customer|reviewer|member|account|client|buyer|shopper|viewer|listener"
    "|reader|player|person",
    "item": "i|item|product|movie|film|video|song|track|book|article|news|game|business|sku|asin"
    "|isbn|ad|content|post|listing|anime|recipe|artist|stockcode",
}
_NARROW = 6  # columns, up to which a table that starts with two ids is taken for a log


@dataclass(frozen=True)
class Log:
    user: Profile | None
    item: Profile | None
    time: Profile | None

    @property
    def keys(self) -> list[Profile]:
        return [key for key in (self.user, self.item) if key]


def names_key(name: str, role: str) -> bool:
    pattern = rf"({_NAMES[role]})(id|idx|key|no|code|name|uuid)?(token)?"
    return bool(re.fullmatch(pattern, "".join(words_of(name))))


def find_log(columns: Mapping[str, Profile], guesses: Mapping[str, Guess], must: bool) -> Log:
    """If the table `must` be a log, any two ids will do for its user and item."""
    roles = {name: guesses[name].role for name in columns}
    ids = [name for name, role in roles.items() if role == "categorical"]
    keys = {role: name for name, role in roles.items() if role in _NAMES}
    for role in _NAMES.keys() - keys.keys():
        if named := [name for name in ids if names_key(name, role)]:
            keys[role] = max(named, key=lambda name: columns[name].distinct)
    spare = [name for name in ids if columns[name].distinct > FEW] + ids if must else []
    spare = _leading_ids(columns, roles) + spare
    spare = [name for name in dict.fromkeys(spare) if name not in keys.values()]
    keys |= zip([role for role in _NAMES if role not in keys], spare, strict=False)
    user, item = (columns[keys[role]] if role in keys else None for role in _NAMES)

    def fineness(column: Profile) -> tuple[bool, int]:
        """A time of signing up, or of release, is not the row's."""
        is_own = not any(column.belongs_to(key) for key in (user, item) if key)
        return is_own, read_times(column, guesses[column.name]).n_unique()

    times = [columns[name] for name, role in roles.items() if role == "time"]
    time = max(times, key=fineness, default=None)
    if must and user and not time:
        others = (column for column in columns.values() if column not in (user, item))
        time = next((column for column in others if _counts_events(column, user)), None)
    return Log(user, item, time)


def _leading_ids(columns: Mapping[str, Profile], roles: Mapping[str, str]) -> list[str]:
    """The two that a narrow log starts with. In few rows, ids may look like amounts."""
    inputs = [columns[n] for n, role in roles.items() if role not in ("time", "label", "ignored")]
    first = [c for c in inputs[:2] if c.is_plain and c.distinct > FEW]
    if len(columns) > _NARROW or len(first) < 2:
        return []
    unsure = [column for column in first if roles[column.name] != "categorical"]
    is_named = any(
        is_named_id(c) or is_named_amount(c) or any(names_key(c.name, role) for role in _NAMES)
        for c in first
    )
    may_be_ids = all(roles[c.name] == "dense" and c.is_whole for c in unsure) and not is_named
    has_more_signs = len(unsure) == 1 and (
        "time" in roles.values() or "label" not in roles.values()
    )
    return [c.name for c in first] if not unsure or (may_be_ids and has_more_signs) else []


def _counts_events(column: Profile, user: Profile) -> bool:
    """Whether it numbers each user's rows. A sample may lack some of them."""
    if not (column.is_plain and column.is_whole) or column.distinct == len(column.cells):
        return False
    rows = pl.DataFrame({"user": user.ids, "place": column.numbers}).sort("user", "place")
    steps = rows.select(pl.col("place").diff().over("user")).to_series().drop_nulls()
    is_named = bool({"position", "pos", "step", "order", "seq", "sequence"} & {*column.words})
    return (steps > 0 if is_named else steps == 1).sum() > 0.95 * len(steps)
