from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest

from crossfield.pipeline.data.raw.canonical import canonical_frame
from crossfield.pipeline.data.raw.limits import MAX_VALUES_IN_CELL
from crossfield.pipeline.errors import UserError
from tests.raw.support import schema_of

MOMENT = datetime(2026, 5, 31, 14, 30, tzinfo=UTC)


def convert(cells, role, **settings):
    schema = schema_of({"x": {"role": role, **settings}})
    frame = canonical_frame(pl.DataFrame({"x": cells}), schema)
    return frame.to_series().to_list() if frame.width == 1 else frame.rows()


@pytest.mark.parametrize("cell", ["260", " 260.00 ", 260, 260.0, Decimal("260.0")])
def test_every_spelling_of_a_whole_number_is_one_value(cell):
    assert convert([cell, None], "categorical") == ["260", None]
    assert convert([[cell], None], "multi_hot") == [["260"], []]


def test_ids_stay_as_they_are():
    ids = ["00123456", "1234e567", "1e5", "007.0", "1.10", "NA", "18446744073709551615"]
    assert convert(ids, "categorical") == ids
    assert convert([2**64 - 1], "categorical") == ids[-1:]


@pytest.mark.parametrize(
    ("cells", "settings", "expected"),
    [
        (["3.5", "4", "5"], {"threshold": 4}, [0, 1, 1]),
        (["3.5", "-2"], {"rating": True}, [3.5, -2]),
        (["Won", "lost", "open"], {"positive": "won"}, [1, 0, 0]),
        ([1.0, 2.0], {"positive": 2}, [0, 1]),
    ],
)
def test_labels(cells, settings, expected):
    assert convert(cells, "label", **settings) == expected


def test_multi_hot_cells():
    cells = ["a| b||a", "", "['a', \"b, c\"]", "[1, 2.0]", "[]", "[x]|[y]"]
    bags = [["a", "b", "a"], [], ["a", "b, c"], ["1", "2"], [], ["[x]", "[y]"]]
    assert convert(cells, "multi_hot") == bags
    assert convert([None, None], "multi_hot") == [[], []]


@pytest.mark.parametrize(
    "cell",
    [
        "u:7:0.5|8.0:2",
        ["u:7:0.5", "8:2"],
        [{"id": "u:7", "weight": 0.5}, {"id": "8", "weight": 2.0}],
    ],
)
def test_weighted_cells(cell):
    rows = convert([None, cell], "multi_hot", pooling="weighted")
    assert rows == [([], []), (["u:7", "8"], [0.5, 2])]


@pytest.mark.parametrize(
    "cell",
    [
        "2026-05-31 14:30:00",
        "2026-05-31T14:30:00.000Z",
        "2026-05-31T16:30+02:00",
        "2026-05-31 09:30:00 -0500",
        "2026/5/31 14:30",
        "31.05.2026 14:30",
        "31/05/2026 14:30",
        "5/31/2026 2:30 PM",
        "31 May 2026 14:30",
        "Sun, 31 May 2026 14:30:00 GMT",
        "May 31, 2026 14:30",
        "20260531T14:30",
        MOMENT,
        MOMENT.timestamp(),
        str(int(MOMENT.timestamp())),
    ],
)
def test_spellings_of_a_time(cell):
    assert convert([cell], "time") == [MOMENT.timestamp()]


@pytest.mark.parametrize("cell", [date(2026, 1, 2), "2026-01-02", "02-Jan-2026", "2 January 2026"])
def test_spellings_of_a_date(cell):
    assert convert([cell], "time") == [datetime(2026, 1, 2, tzinfo=UTC).timestamp()]


def test_a_date_with_two_readings_needs_its_format():
    with pytest.raises(UserError, match=r"Row 2: x is '01/02/2026'.*time_format"):
        convert(["31/01/2026", "01/02/2026"], "time")
    first, second = convert(["31/01/2026", "01/02/2026"], "time", time_format="%d/%m/%Y")
    assert second - first == 86_400
    with pytest.raises(UserError, match="not a time in the format"):
        convert(["01/31/2026"], "time", time_format="%d/%m/%Y")


def test_a_time_format_reads_fractions_as_python_does():
    assert convert(["1970-01-01 00:00:01.5"], "time", time_format="%Y-%m-%d %H:%M:%S.%f") == [1.5]


def test_parts_of_unix_times_in_any_unit():
    parts = {p: {"role": "categorical", "source": "t", "part": p} for p in ("hour", "weekday")}
    schema = schema_of({"t": "time", **parts})
    times = pl.DataFrame({"t": [int(MOMENT.timestamp()) * 1000**power for power in range(4)]})
    assert canonical_frame(times, schema, need_label=False).rows() == [("14", "7")] * 4
    with pytest.raises(UserError, match="time_format"):
        canonical_frame(pl.DataFrame({"t": [20260531]}), schema)


@pytest.mark.parametrize(
    ("cells", "role", "settings", "cause"),
    [
        ([1.0, 1e39], "dense", {}, "Row 2: x is '1e"),
        ([1, -1], "weight", {}, "Row 2: x is '-1', which is not a weight"),
        (["u", " "], "user", {}, "Row 2: x is empty"),
        (["a:1", "b"], "multi_hot", {"pooling": "weighted"}, "Row 2: .*value:weight"),
        (["a", "a|" * MAX_VALUES_IN_CELL], "multi_hot", {}, "Row 2: .*limit of 10,000"),
        ([[{"id": 1}]], "multi_hot", {"pooling": "weighted"}, "Row 1: .*value:weight"),
        (["5/31/26"], "time", {"time_format": "%m/%d/%Y"}, "not a time in the format"),
        ([["a"]], "categorical", {}, "lists are multi_hot"),
        ([[1]], "dense", {}, "lists are multi_hot"),
    ],
)
def test_a_bad_cell_is_named(cells, role, settings, cause):
    with pytest.raises(UserError, match=cause):
        convert(cells, role, **settings)


def test_a_fault_is_placed_among_columns_that_are_converted_together():
    frame = pl.DataFrame({"a": ["1", "2", "x"], "b": ["1", "y", "3"]})
    with pytest.raises(UserError, match="Row 2: b is 'y'"):
        canonical_frame(frame, schema_of({"a": "dense", "b": "dense"}))
