"""Which columns hold times, and how they are written."""

import re
import time

import polars as pl

from crossfield.pipeline.data.draft.ids import is_named_amount, is_named_id
from crossfield.pipeline.data.draft.profile import Guess, Profile, guess
from crossfield.pipeline.data.raw.numbers import MISSING
from crossfield.pipeline.data.raw.times import CLOCKS, parse_times, to_part, to_times

_NAME = re.compile(r"\w*time(stamp)?|stamp|date|ts|dt|at|day|hour|epoch|unix|when")
_PACKED = {8: ["%Y%m%d", "%y%m%d%H"], 10: ["%Y%m%d%H"], 12: ["%Y%m%d%H%M"], 14: ["%Y%m%d%H%M%S"]}
# Dates that may be day or month first. `1.2.26` is left out, as it may be a version.
_DATES = [
    f"{first}{mark}{second}{mark}{year}{clock}"
    for mark in "/-"
    for year in ("%Y", "%y")
    for first, second in (("%d", "%m"), ("%m", "%d"))
    for clock in CLOCKS
]
_YEAR = 31_557_600
_YEARS = (20 * _YEAR, 70 * _YEAR)  # 1990 to 2040
_SERIALS = (32_874, 51_136)  # the same years, in the days that spreadsheets count


def guess_time(column: Profile) -> Guess | None:
    text = column.filled.filter(~column.filled.str.to_lowercase().is_in([*MISSING, "nat"]))
    if column.numbers is not None:
        formats = _numeric_formats(column, column.numbers.drop_nulls())
    elif text[:99].str.contains(r"\d[-/. ]\w+[-/. ]\d|\pL \d+,? \d{4}").any():
        formats = _written_formats(text)
    else:
        return None
    if not formats:
        return None
    if len(formats) > 1:
        return guess("ignored", "dates, day or month first? Set role time and time_format")
    settings = {"time_format": formats[0]} if formats[0] else {}
    found = guess("time", "orders the rows", **settings)
    if not (lacking := column.text.filter(read_times(column, found).is_null())).is_empty():
        if len(lacking) > _few(column.text):
            return guess("ignored", f"times, but {len(lacking):,} rows have none")
        example = next(iter(lacking.drop_nulls()), "")[:24]
        return found._replace(reason=f"orders the rows; {len(lacking):,} without one: {example!r}")
    return found


def read_times(column: Profile, found: Guess) -> pl.Series:
    times = to_times(column.cells, found.settings.get("time_format")).values
    return times.set(times.is_infinite().fill_null(False), None)


def time_parts(column: Profile, found: Guess) -> dict[str, Guess]:
    """Those that vary and come round again. A clock that starts at 0 has none."""
    time_format = found.settings.get("time_format")
    cells = column.cells.filter(read_times(column, found).is_not_null())
    parts = {part: to_part(cells, time_format, part) for part in ("hour", "weekday")}
    return {
        f"{column.name}_{part}": guess(
            "categorical", "derived, in UTC", source=column.name, part=part
        )
        for part, read in parts.items()
        if not read.any_unreadable and 1 < read.values.n_unique() < column.distinct
    }


def _few(cells: pl.Series) -> int:
    """Bad cells, which do not change what a column is."""
    return max(len(cells) // 100, int(len(cells) >= 10))


def _numeric_formats(column: Profile, numbers: pl.Series) -> list[str | None]:
    is_named = any(map(_NAME.fullmatch, column.words))
    if not is_named and (is_named_id(column) or is_named_amount(column)):
        return []
    latest = _YEARS[1] if is_named else time.time() + _YEAR
    text = column.filled
    for packed in _PACKED.get(len(text[len(text) // 2]), []):
        if parse_times(text, packed).is_between(_YEARS[0], latest).sum() >= len(text) - _few(text):
            return [packed]
    is_ordered = numbers.is_sorted() or numbers.is_sorted(descending=True)
    # Long ids recur, in no order. So do times, but only if they are rounded.
    if is_named or is_ordered or column.distinct > len(text) / 5 or (numbers % 60 == 0).all():
        for unit in (1, 1e3, 1e6, 1e9):
            if (numbers / unit).is_between(_YEARS[0], latest).sum() >= len(numbers) - _few(text):
                return [None]
    if is_named and numbers.is_between(*_SERIALS).all():
        return [None]
    starts_anywhere = column.words[-1:] == ["timestamp"] or (
        column.words == ["time"] and is_ordered
    )
    return [None] if starts_anywhere else []


def _written_formats(text: pl.Series) -> list[str | None]:
    """The usual spellings need no format. Of the others, those that read the most cells."""
    first, allowed = text[:99], _few(text)
    if to_times(first, None).values.null_count() <= allowed:
        times = to_times(text, None).values
        # A date such as 01/02/2026 is no bad cell: it needs the format that the others show.
        unread = text.filter(times.is_null())
        if len(unread) <= allowed and not unread.str.contains(r"^\d+[-/]\d+[-/]\d").any():
            return [None]
    counts = {
        spelling: parse_times(text, spelling).is_between(*_YEARS).sum()
        for spelling in _DATES
        if parse_times(first, spelling).is_between(*_YEARS).sum() > len(first) / 2
    }
    most = max([*counts.values(), len(text) - allowed])
    return [spelling for spelling, count in counts.items() if count == most]
