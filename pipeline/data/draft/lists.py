"""Which columns hold several values in a cell."""

import polars as pl

from crossfield.pipeline.config.schema import Column
from crossfield.pipeline.data.draft.profile import Guess, Profile, guess
from crossfield.pipeline.data.raw.bags import to_bags
from crossfield.pipeline.data.raw.vectors import commonest_length, to_vectors

_JUDGED_ROWS = 20_000


def guess_list(column: Profile) -> Guess | None:
    cells = (column.filled if column.is_plain else column.cells.drop_nulls())[:_JUDGED_ROWS]
    try:
        if vector := _guess_vector(cells):
            return vector
        if not column.is_plain:
            return _guess_bag(cells)
        separator = _separator(cells, is_declared=column.name.endswith("_seq"))
        return _guess_bag(cells, separator=separator) if separator else None
    except pl.exceptions.PolarsError:
        return None


def guess_pairs(cells: pl.Series) -> tuple[Guess, pl.Series]:
    """For a field of libFM or libffm text, with the cells as that role reads them."""
    lists = cells.str.extract_all(r"\S+")
    index, value = lists.explode().drop_nulls().str.split_exact(":", 1).struct.unnest()
    is_valued, longest = (value.cast(pl.Float64, strict=False) != 1).any(), lists.list.len().max()
    own_index, own_value = cells.str.split_exact(":", 1).struct.unnest()
    if index.is_empty():
        return guess("ignored", "always empty"), cells
    if longest == 1 and not is_valued:
        return guess("categorical", f"{index.n_unique():,} indexes, each of value 1"), own_index
    if longest == 1 and index.n_unique() == 1:
        return guess("dense", f"the values of index {index[0]}"), own_value.fill_null("0")
    pooling, reason = "weighted" if is_valued else "mean", f"up to {longest!s} pairs a row"
    return guess("multi_hot", reason, pooling=pooling), cells


def _guess_vector(cells: pl.Series) -> Guess | None:
    if cells.dtype != pl.String and not cells.explode().dtype.is_float():
        return None
    vectors = to_vectors(cells[:999], None)
    numbers, length = vectors.values.explode(), commonest_length(vectors.values) or 0
    if (
        vectors.any_unreadable
        or length < 2
        or (numbers != numbers.floor()).sum() < len(numbers) / 4
    ):
        return None
    return guess("vector", f"{length:,} numbers a row")


def _separator(text: pl.Series, is_declared: bool) -> str | None:
    """Phrases hold commas and spaces too, but their words do not recur as a list's values do."""
    if text.str.contains(r"^\[.*\]$").all():
        return "|"
    if len(controls := text.str.extract(r"([\x01-\x08\x0b\x0c\x0e-\x1a\x1c-\x1f])").drop_nulls()):
        return controls.sort()[0]  # but never a NUL or a colour code, which are debris
    for separator in "|^;\t, ":
        if text.str.contains(separator, literal=True).sum() < 0.01 * len(text):
            continue
        values = text.str.split(separator).explode().str.strip_chars()
        if (
            is_declared
            or separator in "|^"
            or (separator in ";\t" and not values.str.contains(" ").any())
            or values.str.contains(r"^([\pL_]*\d+|[\da-f]{8,})(:[\d.]+)?$").all()
            or 2 * values.n_unique() < text.n_unique()
        ):
            return separator
    return None


def _guess_bag(cells: pl.Series, **given: str) -> Guess | None:
    for pooling in ("weighted", "mean"):
        settings = {"role": "multi_hot", **given, "pooling": pooling}
        bags = to_bags(cells, Column.model_validate(settings))
        if not bags.any_unreadable and (longest := bags.values.list.len().max()):
            return Guess(settings, f"up to {longest!s} values a row")
    return None
