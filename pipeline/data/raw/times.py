"""Times as numbers: a number stays as it is, and a date becomes seconds since 1970 in UTC."""

import polars as pl

from crossfield.pipeline.data.raw.numbers import MISSING
from crossfield.pipeline.data.raw.values import Converted, as_text

CLOCKS = (" %H:%M:%S%.f", "", " %H:%M", " %H:%M:%S%.f%#z", " %H:%M%#z", " %I:%M:%S %p", " %I:%M %p")
_YEAR_100 = -59_011_459_200
_ISO = r"^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:[\d.]+)Z?$"
# Each group's spellings must agree: 03/04/2026 has two readings, and 30/04/2026 has one.
_DATES = {
    r"^\d{4}-": ["%Y-%m-%d"],
    r"^\d{4}/": ["%Y/%m/%d"],
    r"^\d{4}\.": ["%Y.%m.%d"],
    r"^\d{8} ": ["%Y%m%d"],
    r"^\d+\.\d+\.\d{4}": ["%d.%m.%Y"],
    r"^\d+/\d+/\d{4}": ["%d/%m/%Y", "%m/%d/%Y"],
    r"^\d+-\d+-\d{4}": ["%d-%m-%Y", "%m-%d-%Y"],
    r"^\d+ \pL+ \d{4}": ["%d %B %Y"],
    r"^\d+-\pL+-\d{4}": ["%d-%B-%Y"],
    r"^\d+-\pL+-\d\d\b": ["%d-%B-%y"],
    r"^\pL+ \d+ \d{4}": ["%B %d %Y"],
}


def to_times(cells: pl.Series, time_format: str | None) -> Converted:
    if cells.dtype in (pl.Date, pl.Datetime):
        return Converted(_seconds(cells))
    if cells.dtype.is_numeric() and time_format is None:
        return Converted(cells.cast(pl.Float64).fill_nan(None), cells.is_infinite(), "a time")
    text = as_text(cells)
    expected = "a time with one clear reading. Set its time_format, such as '%d/%m/%Y %H:%M'"
    if time_format:
        times, expected = parse_times(text, time_format), f"a time in the format {time_format}"
        if "%Y" in time_format:  # which would read `5/31/26` as the year 26
            times = times.set((times < _YEAR_100).fill_null(False), None)
    elif text.str.contains(_ISO).all():  # the commonest spelling needs no search
        times = parse_times(text.str.replace(_ISO, "$1 $2"), "%Y-%m-%d %H:%M:%S%.f")
    else:
        times = text.cast(pl.Float64, strict=False).fill_nan(None)
    if times.null_count() == text.null_count():
        return Converted(times, times.is_infinite(), expected)
    spelled = text.filter(times.is_null()).drop_nulls().unique()
    if time_format:  # a date that contradicts the format is an error; an ISO date never does
        spelled = spelled.filter(spelled.str.contains(r"^\d{4}-\d\d-\d\d"))
    times = times.fill_null(text.replace_strict(spelled, _usual(spelled), default=None))
    return Converted(
        times, times.is_null() & ~text.str.to_lowercase().is_in([*MISSING, "nat"]), expected
    )


def to_part(cells: pl.Series, time_format: str | None, part: str) -> Converted:
    """The hour, weekday, day or month, as text."""
    times, unreadable, expected = to_times(cells, time_format)
    if time_format is None and not cells.dtype.is_temporal():
        if (times < 1e8).any():  # Unix times before 1973 are more likely to be 20260501
            unclear = (as_text(cells).cast(pl.Float64, strict=False) < 1e8).fill_null(False)
            unreadable = unclear if unreadable is None else unclear | unreadable
            expected = "a date or a Unix time. Set its time_format, such as '%Y%m%d'"
        for _ in ("milli", "micro", "nano"):
            if (finer := times >= 1e11).any():
                times = (times / 1000).zip_with(finer, times)
    moments = (times * 1000).cast(pl.Int64, strict=False).cast(pl.Datetime("ms"))
    return Converted(getattr(moments.dt, part)().cast(pl.String), unreadable, expected)


def parse_times(text: pl.Series, time_format: str) -> pl.Series:
    """Null where the text is not in this format."""
    if "%H" in time_format and "%M" not in time_format:  # Polars takes no hour without minutes
        text, time_format = text + ":00", time_format + ":%M"
    time_format = time_format.replace(".%f", "%.f")  # Python's spelling, and Polars's
    try:
        return _seconds(text.str.to_datetime(time_format, time_unit="us", strict=False))
    except pl.exceptions.PolarsError:
        return _unknown(text)


def _usual(text: pl.Series) -> pl.Series:
    text = text.str.replace(r"(\d)T(\d)", "$1 $2").str.replace(r" ?(Z|UTC|GMT)$", "")
    text = text.str.replace(r"^\pL{3,9}, ", "").str.replace_all(r",?\s+", " ")
    times = _unknown(text)
    for shape, spellings in _DATES.items():
        if (fits := text.str.contains(shape)).any():
            first, *others = (_with_any_clock(text.filter(fits), date) for date in spellings)
            for other in others:
                first = first.fill_null(other).set((first != other).fill_null(False), None)
            times = times.scatter(fits.arg_true(), first)
        if not times.has_nulls():
            break
    return times


def _with_any_clock(text: pl.Series, date: str) -> pl.Series:
    times = parse_times(text, date + CLOCKS[0])
    for clock in CLOCKS[1:]:
        if times.has_nulls():
            times = times.fill_null(parse_times(text, date + clock))
    return times


def _unknown(text: pl.Series) -> pl.Series:
    return pl.repeat(None, len(text), dtype=pl.Float64, eager=True)


def _seconds(moments: pl.Series) -> pl.Series:
    return moments.dt.epoch("us") / 1e6
