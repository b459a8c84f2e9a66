"""A sampled column as the guesses see it, and what they conclude."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from crossfield.pipeline.data.raw.numbers import to_numbers
from crossfield.pipeline.data.raw.values import as_text

FEW = 12  # values, which are better learnt one by one
_MOST_STRAYS = 5


class Guess(NamedTuple):
    settings: dict[str, Any]
    reason: str

    @property
    def role(self) -> str:
        return self.settings["role"]


def guess(role: str, reason: str, **settings: Any) -> Guess:
    return Guess({"role": role, **settings}, reason)


@dataclass(frozen=True, eq=False)
class Profile:
    """Every series has one entry for each sampled row, but for `filled` and `strays`."""

    name: str
    cells: pl.Series
    decimal: str | None

    @cached_property
    def words(self) -> list[str]:
        """Of the name, without the type that RecBole adds to it."""
        return words_of(re.sub(r":(token|float)(_seq)?$", "", self.name))

    @property
    def is_plain(self) -> bool:
        return not (self.cells.dtype.is_nested() or self.cells.dtype in (pl.Binary, pl.Duration))

    @cached_property
    def text(self) -> pl.Series:
        return as_text(self.cells)

    @cached_property
    def filled(self) -> pl.Series:
        return self.text.drop_nulls()

    @cached_property
    def distinct(self) -> int:
        return self.filled.n_unique()

    @cached_property
    def ids(self) -> np.ndarray:
        return self.text.rank("dense").fill_null(0).cast(pl.Int64).to_numpy()

    @cached_property
    def strays(self) -> pl.Series:
        """The cells that are neither numbers nor missing."""
        unreadable = to_numbers(self.filled, self.decimal).unreadable
        return self.filled.clear() if unreadable is None else self.filled.filter(unreadable)

    @cached_property
    def numbers(self) -> pl.Series | None:
        """Null for a few stray cells. None for text, and for ids like `00123` and `1234e567`."""
        first = to_numbers(self.filled[:999], self.decimal).unreadable
        if (
            (first is not None and 2 * first.sum() > len(first))
            or self.filled.str.contains(r"^0\d|^\d{2,}[eE]\d").any()
            or self.strays.n_unique() > _MOST_STRAYS
        ):
            return None
        text = self.text.set(self.text.is_in(self.strays.unique().to_list()).fill_null(False), None)
        numbers = to_numbers(text, self.decimal).values
        return numbers if numbers.count() > len(self.strays) else None

    @property
    def is_whole(self) -> bool:
        return self.numbers is not None and self.numbers.equals(self.numbers.floor())

    def belongs_to(self, key: Profile, among: np.ndarray | bool = True) -> bool:
        """Whether a key has the same value in all of its rows, as a user has one age.

        Only keys that recur, and have a row in `among`, show anything.
        """
        rows = pl.DataFrame({"key": key.ids, "value": self.ids}).with_columns(among=among)
        keys = rows.group_by("key").agg(pl.col("value").n_unique(), pl.col("among").any(), pl.len())
        values = keys.filter("among", pl.col("len") > 1)["value"]
        return (values == 1).sum() > 0.9 * len(values)


def words_of(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+[a-z]*", name)]
