"""Guesses the role that a column would have on its own."""

import re

import polars as pl

from crossfield.pipeline.data.draft.ids import are_ids, is_named_id
from crossfield.pipeline.data.draft.lists import guess_list
from crossfield.pipeline.data.draft.profile import FEW, Guess, Profile, guess
from crossfield.pipeline.data.draft.times import guess_time
from crossfield.pipeline.data.leaks import Classes
from crossfield.pipeline.data.raw.numbers import UNCLEAR
from crossfield.pipeline.data.raw.values import as_text
from crossfield.pipeline.errors import UserError

_AMOUNT = r"^\W{0,2}\d[\d.,]*([eE][-+]\d+| ?\W| \pL+)?$"


def guess_feature(column: Profile, classes: Classes | None) -> Guess:
    if not column.is_plain:
        found = guess_list(column) if column.cells.dtype in (pl.List, pl.Array) else None
        return found or guess("ignored", f"{column.cells.dtype} values cannot be features")
    if column.filled.is_empty():
        return guess("ignored", "always empty")
    if column.filled.str.contains(r'^\{\s*"').all():
        return guess("ignored", "JSON objects cannot be features")
    if time := guess_time(column):
        return time
    numbers, note = column.numbers, _why_not_dense(column)
    if numbers is None and (listed := guess_list(column)):
        return listed
    are_codes = numbers is None or (column.is_whole and are_ids(column, classes))
    if is_row_id(column) or (are_codes and _never_recur(column)):
        return guess("ignored", f"a new value on nearly every row, like an id{note}")
    are_few = column.is_whole and column.distinct <= min(FEW, len(column.filled) // 20)
    if numbers is None or are_codes or are_few:
        example = column.filled[0][:24]
        return guess("categorical", f"{column.distinct:,} values, such as {example!r}{note}")
    return _guess_amount(column, numbers.drop_nulls().sort())


def is_row_id(column: Profile) -> bool:
    """Whether whole numbers count the rows."""
    if column.numbers is None or not (column.is_whole and _never_recur(column)):
        return False
    values = column.numbers.drop_nulls()
    is_packed = values.sort()[-1] - values.sort()[0] < 2 * len(values)
    return is_named_id(column) or is_packed or values.is_sorted()


def _never_recur(column: Profile) -> bool:
    return len(column.filled) >= FEW and column.distinct >= 0.98 * len(column.filled)


def _guess_amount(column: Profile, values: pl.Series) -> Guess:
    reason, is_full = f"{values[0]:g} to {values[-1]:g}", len(values) == len(column.cells)
    if re.fullmatch(r"(?i)(sample|row).?weight", column.name) and is_full and values[0] >= 0:
        return guess("weight", reason)
    settings: dict[str, object] = {}
    if values[-1] > 10 * max(values[len(values) // 2], 1):
        settings = {"scale": "log"} | ({"bucket": True} if column.is_whole else {})
        reason += ", with a long tail"
    if len(strays := column.strays):
        parsed = as_text(strays.cast(pl.Float64, strict=False)).drop_nulls()  # Infinity is `inf`
        settings["missing"] = sorted({*strays, *parsed})
        reason += f"; {len(strays):,} taken as missing, such as {strays[0][:24]!r}"
    return guess("dense", reason, **settings)


def _why_not_dense(column: Profile) -> str:
    """A note for amounts with units, or with many stray words among them."""
    if column.filled.str.contains(_AMOUNT).sum() < 0.9 * len(column.filled):
        return ""
    if column.strays.is_empty():
        return ""
    name, stray = column.name, column.strays[0]
    if column.decimal is None and column.strays.str.contains(UNCLEAR["comma"]).all():
        raise UserError(
            f"{name} has {stray}, which could be a fraction or a number of thousands. Add "
            f"data.decimal=point or comma, or give its role as data.columns.{name}=ROLE."
        )
    return f"; not dense, since {stray[:24]!r} is not a number"
