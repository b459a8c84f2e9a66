"""From a table to a checked draft of its config."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from crossfield.pipeline.config.data import DataSettings
from crossfield.pipeline.config.load import Override, merge, parse_overrides
from crossfield.pipeline.config.schema import Column
from crossfield.pipeline.config.settings import Settings
from crossfield.pipeline.config.validation import validate
from crossfield.pipeline.data.draft.plan import Plan
from crossfield.pipeline.data.draft.profile import Guess
from crossfield.pipeline.data.draft.render import render
from crossfield.pipeline.data.draft.sample import read_sample
from crossfield.pipeline.data.raw.form import about
from crossfield.pipeline.data.raw.numbers import UNCLEAR, decimal_mark
from crossfield.pipeline.data.raw.pieces import plan_pieces
from crossfield.pipeline.errors import UserError


@dataclass(frozen=True)
class Draft:
    text: str
    guesses: dict[str, Guess]
    rows: int  # that were looked at
    notes: list[str]

    @property
    def roles(self) -> dict[str, str]:
        return {name: guess.role for name, guess in self.guesses.items()}

    @property
    def set_aside(self) -> dict[str, str]:
        """Why each unused column is unused."""
        return {name: g.reason for name, g in self.guesses.items() if g.role == "ignored"}


def draft_config(
    path: str, label: str | Sequence[str] | None = None, overrides: Sequence[Override] = ()
) -> Draft:
    """The overrides, such as `data.encoding=latin-1`, are used in reading, and kept."""
    given = merge(parse_overrides(overrides), {"data": {"path": path}})
    stated = _stated(given["data"].pop("columns", {}))
    data = _for_reading(given["data"])
    sample = read_sample(data, [label] if isinstance(label, str) else [*(label or ())])
    numbers = _first_texts(sample.cells.values())
    decimal = data.decimal or decimal_mark(numbers)
    plan = Plan(sample, data, stated, decimal)
    is_unclear = any(re.match(form, cell) for cell in numbers for form in UNCLEAR.values())
    says_decimal = decimal == "comma" or (decimal and is_unclear)
    values = merge(
        {"data": {"path": "", **plan.settings}, "model": {"name": plan.model}},
        {"data": {"decimal": decimal} if says_decimal else {}},
        _for_size(sample.all_rows) if plan.labels else {},
        given,
        {"data": {"path": data.path}},
    )
    columns = {name: guess.settings for name, guess in plan.guesses.items()}
    drafted = validate(Settings, merge(values, {"data": {"columns": columns}})).data
    plan_pieces(sample.files, drafted, 1 << 60)  # refuses now what training would refuse at once
    return Draft(render(values, plan.guesses, sample.rows), plan.guesses, sample.rows, plan.notes)


def _for_reading(given: dict[str, Any]) -> DataSettings:
    """Side files are valid only beside a column for each key, and no column is known yet."""
    sides = given.get("side_files")
    listed = sides.values() if isinstance(sides, dict) else ()
    keys = {str(side.get("key")): "ignored" for side in listed if isinstance(side, dict)}
    return validate(Settings, {"data": given | {"columns": keys}}).data


def _stated(columns: Any) -> dict[str, dict[str, Any]]:
    if not isinstance(columns, dict):
        raise UserError("Give each column its own setting, as in data.columns.price=dense.")
    stated = {n: own if isinstance(own, dict) else {"role": own} for n, own in columns.items()}
    for name, own in stated.items():
        if "role" in own:  # else it adds to a guess, and is checked with it
            with about(f"data.columns.{name}"):
                validate(Column, own)
    return stated


def _first_texts(cells: Iterable[pl.Series]) -> list[str]:
    """From columns of numbers alone, since a list such as `1,2` is no proof of a decimal comma."""
    texts = (column[:999].drop_nulls() for column in cells if column.dtype == pl.String)
    numeric = (t for t in texts if t.str.contains(r"^\s*[-+]?[\d.,]*\s*$").all())
    return [cell for t in numeric if not t.str.contains(r",\d{1,2},").any() for cell in t]


def _for_size(rows: int) -> dict[str, Any]:
    """A small table gets about a hundred steps an epoch."""
    batch_size = min(max(32, 1 << (rows // 100).bit_length()), 2048)
    return {
        "data": {"min_count": 2 if rows < 1_500_000 else 10},
        "train": {"batch_size": batch_size},
    }
