"""Writes the draft as commented YAML."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl
import yaml

from crossfield.pipeline.config.data import DataSettings
from crossfield.pipeline.config.load import merge, parse_overrides
from crossfield.pipeline.config.schema import FEATURE_ROLES, SINGLE_ROLES, Column
from crossfield.pipeline.config.settings import Settings
from crossfield.pipeline.config.validation import validate
from crossfield.pipeline.data.draft.roles import Guess, guess_feature, guess_label
from crossfield.pipeline.data.draft.sample import Sample, read_sample
from crossfield.pipeline.data.raw.numbers import UNCLEAR, decimal_mark, to_labels
from crossfield.pipeline.data.raw.pieces import plan_pieces
from crossfield.pipeline.data.raw.times import to_part
from crossfield.pipeline.errors import UserError


@dataclass(frozen=True)
class Draft:
    text: str
    roles: dict[str, str]
    rows: int  # that were looked at


def draft_config(path: str, label: str, overrides: Sequence[str] = ()) -> Draft:
    """The overrides, such as `data.encoding=latin-1`, are used in reading, and kept."""
    given = merge(parse_overrides(overrides), {"data": {"path": path}})
    data = validate(Settings, given).data
    sample = read_sample(data, label)
    numbers = _first_texts(sample.cells)
    decimal = data.decimal or decimal_mark(numbers)
    stated = {
        name: Guess(column if isinstance(column, dict) else {"role": column}, "as given")
        for name, column in given["data"].pop("columns", {}).items()
    }
    guesses = _guess_columns(sample, stated, decimal)
    roles = {name: guess.settings["role"] for name, guess in guesses.items()}
    if not set(roles.values()) & set(FEATURE_ROLES):
        raise UserError(f"{data.path} has nothing to learn from: only a label, ids and blanks.")
    rows = len(sample.cells)
    label_column = Column.model_validate(guesses[sample.label].settings)
    labels = to_labels(sample.cells[sample.label], label_column, decimal).values
    _check_labels(labels, sample, data)
    small = sample.is_whole and rows < 100_000
    is_unclear = any(re.match(form, cell) for cell in numbers for form in UNCLEAR.values())
    says_decimal = decimal == "comma" or (decimal and is_unclear)
    values = merge(
        {"data": {"path": "", "split": _split(labels), "min_count": 2 if small else 10}},
        {"data": {"decimal": decimal} if says_decimal else {}, "model": {"name": "deepfm"}},
        {"train": {"batch_size": _batch_size(rows, small)}},
        given,
        {"data": {"path": data.path}},
    )
    columns = {name: guess.settings for name, guess in guesses.items()}
    drafted = validate(Settings, merge(values, {"data": {"columns": columns}})).data
    plan_pieces(sample.files, drafted, 1 << 60)  # refuses now what training would refuse at once
    return Draft(_render(values, guesses, rows), roles, rows)


def _first_texts(cells: pl.DataFrame) -> list[str]:
    """From columns of numbers alone, since a list such as `1,2` is no proof of a decimal comma."""
    texts = (column[:999].drop_nulls() for column in cells if column.dtype == pl.String)
    numeric = (t for t in texts if t.str.contains(r"^\s*[-+]?[\d.,]*\s*$").all())
    return [cell for t in numeric if not t.str.contains(r",\d{1,2},").any() for cell in t]


def _guess_columns(
    sample: Sample, stated: dict[str, Guess], decimal: str | None
) -> dict[str, Guess]:
    guesses: dict[str, Guess] = {}
    taken = {guess.settings["role"] for guess in stated.values()}
    for cells in sample.cells:
        name = cells.name
        if name in stated:
            guess = stated[name]
        elif name == sample.label:
            guess = guess_label(name, cells, decimal)
        else:
            guess = guess_feature(name, cells, decimal)
            if (role := guess.settings["role"]) in SINGLE_ROLES and role in taken:
                guess = Guess({"role": "ignored"}, f"only one column can be the {role}")
        guesses[name] = guess
        taken.add(guess.settings["role"])
        if guess.settings["role"] == "time":
            guesses |= _time_parts(cells, guess.settings.get("time_format"), sample.cells.columns)
    repeated = Guess({"role": "ignored"}, "several columns have this name: rename them to use them")
    return guesses | dict.fromkeys(sample.repeated, repeated) | stated


def _time_parts(cells: pl.Series, time_format: str | None, taken: list[str]) -> dict[str, Guess]:
    return {
        name: Guess({"role": "categorical", "source": cells.name, "part": part}, "derived, in UTC")
        for part in ("hour", "weekday")
        if (name := f"{cells.name}_{part}") not in taken
        and to_part(cells, time_format, part).values.n_unique() > 1
    }


def _check_labels(labels: pl.Series, sample: Sample, data: DataSettings) -> None:
    if labels.has_nulls() and not data.skip_malformed:
        raise UserError(
            f"{sample.label} is empty in {labels.null_count():,} of {len(labels):,} rows. "
            "Add data.skip_malformed=true to leave such rows out."
        )
    if sample.is_whole and labels.drop_nulls().n_unique() < 2:
        raise UserError(f"{sample.label} is the same in every row. Name another with --label.")


def _split(labels: pl.Series) -> str:
    """A table sorted by its label cannot be split in order."""
    tenth = max(len(labels) // 10, 1)
    parts = (labels[: -2 * tenth], labels[-2 * tenth : -tenth], labels[-tenth:])
    return "order" if all(part.drop_nulls().n_unique() > 1 for part in parts) else "random"


def _batch_size(rows: int, small: bool) -> int:
    """About a hundred steps an epoch."""
    return max(32, 1 << (rows // 100).bit_length()) if small else 2048


_COMMENTS = {
    "split": "80/10/10; order, random or time",
    "min_count": "rarer values share one id",
    "name": "`crossfield models` lists the others",
}


def _render(values: dict[str, Any], guesses: dict[str, Guess], rows: int) -> str:
    lines = [
        f"# Drafted by `crossfield init` from {rows:,} rows. Check the roles before you rely on it."
    ]
    for section, settings in values.items():
        if not isinstance(settings, dict):
            lines.append(_line("", section, settings))
            continue
        lines.append(f"{section}:")
        lines += [_line("  ", key, value, _COMMENTS.get(key)) for key, value in settings.items()]
        if section == "data":
            lines.append(
                "  columns:  # label, dense, categorical, multi_hot, weight, group, time or ignored"
            )
            for name, (column, reason) in guesses.items():
                lines.append(
                    _line("    ", name, column if len(column) > 1 else column["role"], reason)
                )
    return "\n".join(lines) + "\n"


def _line(indent: str, key: str, value: Any, comment: str | None = None) -> str:
    """Whatever a name holds, it stays one string on one line."""
    return f"{indent}{_flow(key)}: {_flow(value)}" + (f"  # {comment}" if comment else "")


def _flow(value: Any) -> str:
    style = '"' if isinstance(value, str) and not value.isprintable() else None
    options = {"default_style": style, "sort_keys": False, "allow_unicode": True, "width": 1 << 20}
    return yaml.safe_dump([value], default_flow_style=True, **options).strip()[1:-1]
