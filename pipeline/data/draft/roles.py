"""Guesses a column's role from its name and its values."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import polars as pl

from crossfield.pipeline.config.schema import Column
from crossfield.pipeline.data.raw.bags import to_bags
from crossfield.pipeline.data.raw.numbers import UNCLEAR, to_labels, to_numbers
from crossfield.pipeline.data.raw.times import CLOCKS, parse_times, to_times
from crossfield.pipeline.data.raw.values import as_text
from crossfield.pipeline.errors import UserError

# By a name's last word, these whole numbers are codes and not amounts.
_CODE = re.compile(
    r"(u|i|g|uu|user|item|movie)?id|idx|index|key|code|zip|zipcode|postcode|hash|user|item|movie"
    r"|product|sku|brand|category|cat|type|class|occupation|site|app|ad|campaign|advertiser|slot"
    r"|publisher|device|city|region|country|store|shop|customer|session|weekday|hour|c\d+"
)
_TIME = re.compile(r"time|timestamp|datetime|date|ts|dt|at|day|hour")
_PACKED_TIMES = {8: ["%Y%m%d", "%y%m%d%H"], 10: ["%Y%m%d%H"], 14: ["%Y%m%d%H%M%S"]}
# Dates that may be day or month first. `1.2.26` is left out, as it may be a version.
_DATES = [
    f"{first}{mark}{second}{mark}{year}"
    for mark in "/-"
    for year in ("%Y", "%y")
    for first, second in (("%d", "%m"), ("%m", "%d"))
]
_YEARS = (631_152_000, 2_208_988_800)  # 1990 to 2040, in seconds
_AMOUNT = r"^\W{0,2}\d[\d.,]*([eE][-+]\d+| ?\W| \pL+)?$"
_FEW = 12


class Guess(NamedTuple):
    settings: dict[str, Any]
    reason: str


def guess_label(name: str, cells: pl.Series, decimal: str | None) -> Guess:
    if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Duration):
        raise UserError(f"{name} cannot be the label: it holds {cells.dtype.base_type()} values.")
    text = as_text(cells).drop_nulls().str.to_lowercase()
    counts = text.alias("value").value_counts().sort("count", "value")
    numbers = _numbers(text, decimal)
    clicks = to_labels(text, Column(role="label"), decimal)
    if not clicks.any_unreadable and not {"0", "-1", "1"} <= {*counts["value"]}:
        return Guess({"role": "label"}, f"{clicks.values.sum() / max(len(text), 1):.1%} positive")
    if len(counts) == 2 and numbers is None:
        return Guess({"role": "label", "positive": counts["value"][0]}, "the rarer value: check it")
    if numbers is None or (len(counts) > _FEW and _is_row_id(name, text, numbers)):
        raise UserError(
            f"{name} cannot be the label: it has {len(counts):,} values, such as {text[0]!r}. "
            "Name a column of clicks or ratings with --label or, if one value is the click, add "
            f"'data.columns.{name}={{role: label, positive: VALUE}}'."
        )
    values = numbers.drop_nulls().sort()
    is_stars = len(counts) > 2 and values[0] > 0 and 4 <= values[-1] <= 5
    above = values.filter(values > values[(len(values) - 1) // 2])
    threshold = 4 if is_stars else above[0] if len(above) else values[-1]
    reason = f"{values[0]:g} to {values[-1]:g}; from the threshold up is a click: check it"
    return Guess({"role": "label", "threshold": threshold}, reason)


def guess_feature(name: str, cells: pl.Series, decimal: str | None) -> Guess:
    if cells.dtype in (pl.List, pl.Array):
        return _guess_bag(cells, "|") or Guess({"role": "ignored"}, "its lists cannot be read")
    if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Duration):
        return Guess({"role": "ignored"}, f"{cells.dtype.base_type()} values cannot be features")
    text = as_text(cells).drop_nulls()
    if text.is_empty():
        return Guess({"role": "ignored"}, "always empty")
    numbers = _numbers(text, decimal)
    if time := _guess_time(name, cells, text, numbers):
        return time
    note = "" if numbers is not None else _why_not_dense(name, text, decimal)
    if numbers is None and (bag := _guess_separated(text)):
        return bag
    if _is_row_id(name, text, numbers):
        return Guess({"role": "ignored"}, f"a new value on nearly every row, like an id{note}")
    if numbers is None or _is_code(name, numbers) or _are_few(numbers):
        reason = f"{text.n_unique():,} values, such as {text[0][:24]!r}{note}"
        return Guess({"role": "categorical"}, reason)
    values = numbers.drop_nulls().sort()
    span = f"{values[0]:g} to {values[-1]:g}"
    if re.fullmatch(r"(sample|row).?weight", name, re.IGNORECASE) and len(values) == len(cells):
        return Guess({"role": "weight" if values[0] >= 0 else "dense"}, span)
    if values[-1] > 10 * max(values[len(values) // 2], 1):
        counts = {"bucket": True} if _are_whole(values) else {}
        return Guess({"role": "dense", "scale": "log", **counts}, f"{span}, with a long tail")
    return Guess({"role": "dense"}, span)


def _last_word(name: str) -> str:
    words = re.findall(r"[A-Z]?[a-z]+\d*|[A-Z]+\d*(?![a-z])", name)
    return words[-1].lower() if words else ""


def _numbers(text: pl.Series, decimal: str | None) -> pl.Series | None:
    """None for text, and for ids that only look like numbers: `00123456`, `1234e567`."""
    if (
        text.str.contains(r"^0\d|^\d{2,}[eE]\d").any()
        or to_numbers(text[:99], decimal).any_unreadable
    ):
        return None
    numbers = to_numbers(text, decimal)
    return None if numbers.any_unreadable or numbers.values.is_null().all() else numbers.values


def _why_not_dense(name: str, text: pl.Series, decimal: str | None) -> str:
    """A note for amounts with units, or with a few stray words among them."""
    if text.str.contains(_AMOUNT).sum() < 0.9 * len(text):
        return ""
    unreadable = to_numbers(text, decimal).unreadable
    if unreadable is None or not unreadable.any():
        return ""
    stray = text.filter(unreadable)
    if decimal is None and stray.str.contains(UNCLEAR["comma"]).all():
        raise UserError(
            f"{name} has {stray[0]}, which could be a fraction or a number of thousands. Add "
            f"data.decimal=point or comma, or give its role as data.columns.{name}=ROLE."
        )
    return f"; not dense, since {stray[0][:24]!r} is not a number"


def _are_whole(numbers: pl.Series) -> bool:
    return numbers.equals(numbers.floor())


def _are_fractions(text: pl.Series) -> bool:
    return text.str.contains(r"^-?\d\.\d{3,}").sum() > len(text) / 2


def _are_few(numbers: pl.Series) -> bool:
    """A few values that recur are better learnt one by one."""
    return _are_whole(numbers) and numbers.n_unique() <= min(_FEW, len(numbers) // 20)


def _is_code(name: str, numbers: pl.Series) -> bool:
    is_long = (numbers.abs() >= 1e9).sum() > len(numbers) / 2
    return _are_whole(numbers) and bool(is_long or _CODE.fullmatch(_last_word(name)))


def _is_row_id(name: str, text: pl.Series, numbers: pl.Series | None) -> bool:
    if len(text) < _FEW or text.n_unique() < 0.98 * len(text):
        return False
    if numbers is None or _is_code(name, numbers):
        return True
    values = numbers.drop_nulls().sort()
    is_packed = values[-1] - values[0] < 2 * len(values)
    return _are_whole(numbers) and (is_packed or numbers.is_sorted())


def _guess_time(
    name: str, cells: pl.Series, text: pl.Series, numbers: pl.Series | None
) -> Guess | None:
    formats: Iterable[str | None]
    if numbers is None:
        formats = [None, *(date + clock for date in _DATES for clock in CLOCKS)]
        if not text[:99].str.contains(r"\d[-/. ]\w+[-/. ]\d|\pL \d+,? \d{4}").any():
            return None
    elif _TIME.fullmatch(_last_word(name)):
        formats = [*_PACKED_TIMES.get(len(text[0]), []), None]
    else:
        return None
    fitting = [f for f in formats if _is_time(text[:99], f) and _is_time(text, f)]
    if not fitting:
        return None
    if numbers is None and fitting[0] and len(fitting) > 1:
        return Guess(
            {"role": "ignored"}, "dates, day or month first? Set role time and time_format"
        )
    settings = {"role": "time"} | ({"time_format": fitting[0]} if fitting[0] else {})
    if to_times(cells, fitting[0]).values.has_nulls():
        return Guess(settings | {"role": "ignored"}, "times, some of them missing")
    return Guess(settings, "data.split=time would test on the latest rows")


def _is_time(text: pl.Series, time_format: str | None) -> bool:
    if time_format:
        return parse_times(text, time_format).is_between(*_YEARS).fill_null(False).all()
    times, numbers = to_times(text, None), text.cast(pl.Float64, strict=False)
    in_any_unit = any((numbers / 1000**power).is_between(*_YEARS).all() for power in range(4))
    return not times.any_unreadable and in_any_unit


def _guess_separated(text: pl.Series) -> Guess | None:
    """Titles hold commas and spaces too, but their words do not recur as a list's values do."""
    if text.str.contains(r"^\[.*\]$").all():
        return _guess_bag(text, "|")
    for separator in "|;^, ":
        if text.str.contains(separator, literal=True).sum() < 0.01 * len(text):
            continue
        values = text.str.split(separator).explode().str.strip_chars()
        are_ids = values.str.contains(r"^[\pL_]*\d+(:[\d.]+)?$").all()
        if separator in "|;^" or are_ids or values.n_unique() < text.n_unique():
            return _guess_bag(text, separator)
    return None


def _guess_bag(cells: pl.Series, separator: str) -> Guess | None:
    given = {"separator": separator} if cells.dtype == pl.String else {}
    for pooling in ("weighted", "mean"):
        settings = {"role": "multi_hot", **given, "pooling": pooling}
        try:
            bags = to_bags(cells, Column.model_validate(settings))
        except pl.exceptions.PolarsError:
            continue
        if not bags.any_unreadable and (longest := bags.values.list.len().max()):
            if pooling == "mean" and _are_fractions(bags.values.explode().drop_nulls()):
                return Guess({"role": "ignored"}, "vectors of fractions cannot be features")
            return Guess(settings, f"up to {longest!s} values a row")
    return None
