"""How a column becomes a label."""

import polars as pl

from crossfield.pipeline.config.schema import Column
from crossfield.pipeline.config.validation import validate
from crossfield.pipeline.data.draft.profile import FEW, Guess, Profile, guess
from crossfield.pipeline.data.draft.roles import is_row_id
from crossfield.pipeline.data.raw.form import about
from crossfield.pipeline.data.raw.numbers import label_words, to_labels
from crossfield.pipeline.errors import UserError


def guess_label(column: Profile) -> Guess:
    name, kind = column.name, column.cells.dtype.base_type()
    if not column.is_plain:
        raise UserError(f"{name} cannot be the label: it holds {kind} values.")
    words = label_words(column.filled)
    counts = words.alias("value").value_counts().sort("count", "value")
    clicks = to_labels(words, Column(role="label"), column.decimal)
    if not clicks.any_unreadable and not {"0", "-1", "1"} <= {*counts["value"]}:
        return guess("label", f"{clicks.values.sum() / max(len(words), 1):.1%} positive")
    if len(counts) == 2 and column.numbers is None:
        rarer = counts["value"][0]
        return guess("label", f"the rarer value, {rarer!r}, is positive: check it", positive=rarer)
    if column.numbers is None or is_row_id(column):
        raise UserError(
            f"{name} cannot be the label: it has {len(counts):,} values, such as {words[0]!r}. "
            "Name a column of clicks or ratings with --label or, if one value is the click, add "
            f"'data.columns.{name}={{role: label, positive: VALUE}}'."
        )
    return _guess_numeric(column.numbers.drop_nulls().sort())


def _guess_numeric(values: pl.Series) -> Guess:
    span, distinct = f"{values[0]:g} to {values[-1]:g}", values.n_unique()
    is_stars = distinct > 2 and values[0] > 0 and 4 <= values[-1] <= 5
    if distinct > FEW and values[0] >= 0 and not is_stars:
        return guess("label", f"{span}; its mean is predicted", amount=True)
    above = values.filter(values > values[(len(values) - 1) // 2])
    threshold = 4 if is_stars else above[0] if len(above) else values[-1]
    reason = f"{span}; {threshold:g} or more is positive: check it"
    return guess("label", reason, threshold=threshold)


def read_labels(column: Profile, settings: Guess, may_be_empty: bool, is_whole: bool) -> pl.Series:
    """Null where a cell is empty or cannot be read."""
    with about(f"data.columns.{column.name}"):
        label = validate(Column, settings.settings)
    labels, unreadable, expected = to_labels(column.cells, label, column.decimal)
    if unreadable is not None and (unreadable := unreadable.fill_null(False)).any():
        cause = f"is {column.text.filter(unreadable)[0]!r}, which is not {expected}"
        labels = labels.set(unreadable, None)
    else:
        cause = f"is empty in {labels.null_count():,} of {len(labels):,} rows"
    if labels.has_nulls() and not may_be_empty:
        raise UserError(
            f"{column.name} {cause}. Add data.skip_malformed=true to leave such rows out."
        )
    if is_whole and labels.drop_nulls().n_unique() < 2:
        raise UserError(f"{column.name} is the same in every row. Name another with --label.")
    return labels
