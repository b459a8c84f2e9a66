import json
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from crossfield.jobs.cli import build_app
from crossfield.pipeline.config.load import load_settings
from crossfield.pipeline.data.draft.config import draft_config
from crossfield.pipeline.errors import UserError
from tests.raw.support import drafted, read, write

ROWS = 300
ROLES = {
    "request": "ignored",
    "token": "ignored",
    "seen at": "time",
    "shop_id": "categorical",
    "padded": "categorical",
    "hex": "categorical",
    "no: #1": "categorical",
    "price": "dense",
    "views": "dense",
    "tags": "multi_hot",
    "history": "multi_hot",
    "blank": "ignored",
    "constant": "ignored",
    "yes": "label",
}


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)

    def pick(*values):
        return random.choice(values, ROWS).tolist()

    columns = [
        random.permutation(ROWS) + 5000,
        [f"t{i:x}" for i in range(ROWS)],
        [datetime(2026, 5, 1) + timedelta(hours=5 * i) for i in range(ROWS)],
        random.integers(100, size=ROWS),
        pick(*(f"{i:08}" for i in range(50))),
        pick("1234e567", *(f"{i}45678" for i in range(100, 130))),
        pick("New York", "Paris, TX", "Oslo"),
        random.normal(50, 9, ROWS).round(2),
        np.exp(random.normal(3, 2, ROWS)).astype(int),
        pick("a|b", "c", "b|c|d"),
        [" ".join(map(str, random.integers(999, size=3))) for _ in range(ROWS)],
        pl.Series([None] * ROWS, dtype=pl.String),
        pick("web"),
        pick("Yes", "no"),
    ]
    return pl.DataFrame(dict(zip(ROLES, columns, strict=True)))


@pytest.mark.parametrize("form", ["csv", "spreadsheet", "parquet"])
def test_the_draft_reads_its_table(tmp_path, table, form):
    path = tmp_path / "table"
    if form == "parquet":
        table.with_columns(pl.col("tags").str.split("|")).write_parquet(path)
    elif form == "csv":
        table.write_csv(path)
    else:
        text = table.write_csv(separator=";", decimal_comma=True, datetime_format="%d/%m/%Y %H:%M")
        write(tmp_path, "Sales in May\n\n" + text, "table")
    data = drafted(path, "YES")
    assert {name: data.columns[name].role for name in ROLES} == ROLES
    assert data.columns["views"].scale == "log"
    frame = read(path, data)
    assert frame["yes"].to_list() == (table["yes"] == "Yes").to_list()
    assert frame["price"].equals(table["price"])
    assert frame["padded"].equals(table["padded"])
    assert frame["tags"].equals(table["tags"].str.split("|"))
    assert frame["history"].equals(table["history"].str.split(" "))
    assert frame["seen at_hour"].equals(table["seen at"].dt.hour().cast(pl.String))


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([1, -1, -1], [1, 0, 0]),
        ([1, 2, 1], [0, 1, 0]),
        (["lost", "won", "lost"], [0, 1, 0]),
        ([5, 3.5, 1, 4], [1, 0, 0, 1]),
        ([0, 0, 0, 1, 7], [0, 0, 0, 1, 1]),
    ],
)
def test_any_label_becomes_a_click(tmp_path, labels, expected):
    path = write(tmp_path, "site,y\n" + "".join(f"s{i},{y}\n" for i, y in enumerate(labels)))
    assert read(path, drafted(path, "y"))["y"].to_list() == expected


@pytest.mark.parametrize(
    ("label", "cause"),
    [("request", "cannot be the label"), ("token", "cannot be"), ("yess", "Did you mean yes")],
)
def test_a_wrong_label_is_refused(tmp_path, table, label, cause):
    with pytest.raises(UserError, match=cause):
        drafted(write(tmp_path, table.write_csv()), label)


def with_column(folder, cells, separator=","):
    rows = range(len(cells))
    table = pl.DataFrame(
        {"x": cells, "site": [f"s{i % 3}" for i in rows], "y": [i % 2 for i in rows]}
    )
    return write(folder, table.write_csv(separator=separator))


def test_one_of_several_words_can_be_the_click(tmp_path):
    path = with_column(tmp_path, ["view", "buy", "cart"])
    with pytest.raises(UserError, match="positive: VALUE"):
        drafted(path, "x")
    data = drafted(path, "x", "data.columns.x={role: label, positive: buy}")
    assert read(path, data)["x"].to_list() == [0, 1, 0]


@pytest.mark.parametrize(
    ("mark", "separator", "decimal"), [(",", ",", "point"), (".", ";", "comma")]
)
def test_unclear_thousands_need_the_decimal_mark(tmp_path, mark, separator, decimal):
    path = with_column(tmp_path, [f"1{mark}200", "7", f"31{mark}000"], separator)
    with pytest.raises(UserError, match=r"data\.decimal"):
        drafted(path, "y")
    data = drafted(path, "y", f"data.decimal={decimal}")
    assert read(path, data)["x"].to_list() == [1200, 7, 31_000]


def test_the_draft_keeps_a_decimal_mark_that_only_later_rows_show(tmp_path):
    path = with_column(tmp_path, ["1,200", *"7" * 60, "2.5"])
    assert read(path, drafted(path, "y"))["x"][0] == 1200


@pytest.mark.parametrize("spelling", ["%m/%d/%y %H:%M", "%d-%m-%Y"])
def test_dates_as_spreadsheets_write_them_are_times(tmp_path, spelling):
    path = with_column(tmp_path, [datetime(2026, 5, day).strftime(spelling) for day in (1, 31)])
    assert drafted(path, "y").columns["x"].time_format == spelling


def test_the_draft_says_why_a_column_is_left_out(tmp_path):
    path = with_column(tmp_path, [f"${i}.5" for i in range(20)])
    assert "'$0.5' is not a number" in draft_config(str(path), "y").set_aside["x"]
    path = write(tmp_path, "x,x,site,y\na,b,c,1\na,b,d,0\n")
    assert "x: ignored  # several columns" in draft_config(str(path), "y").text


@pytest.mark.parametrize("bad", ["inf", "-Infinity", "#DIV/0!"])
def test_a_bad_number_is_missing(tmp_path, bad):
    path = with_column(tmp_path, [*(f"{i}.5" for i in range(20)), bad])
    assert read(path, drafted(path, "y"))["x"].to_list()[-2:] == [19.5, None]


@pytest.mark.parametrize("bad", ["NaT", "#VALUE!", None])
def test_a_row_without_a_time_is_named_and_skipped(tmp_path, bad):
    path = with_column(tmp_path, [bad, *(f"2026-05-{day:02} 10:00:00" for day in range(1, 31))])
    data = drafted(path, "y")
    assert (data.time, data.skip_malformed) == ("x", True)
    assert "1 of 31 rows have no x" in draft_config(str(path), "y").notes[-1]


def test_lists_of_fractions_are_vectors_and_no_label(tmp_path):
    path = tmp_path / "table"
    pl.DataFrame({"x": [[0.5, -0.25], [1.0, 0.75]], "y": [0, 1]}).write_parquet(path)
    assert drafted(path, "y").columns["x"].role == "vector"
    with pytest.raises(UserError, match="cannot be the label"):
        drafted(path, "x")
    path = with_column(tmp_path, ["0.5 -0.25", "[1, 0.75]"])
    assert read(path, drafted(path, "y"))["x"].to_list() == [[0.5, -0.25], [1, 0.75]]


@pytest.mark.parametrize("cell", ["New\tYork", "Oslo\0", "\x1b[1mOslo\x1b[0m"])
def test_debris_in_a_cell_makes_no_list(tmp_path, cell):
    path = with_column(tmp_path, [cell, *["Oslo", "São Paulo", "Rome"] * 5])
    assert drafted(path, "y").columns["x"].role == "categorical"


def test_a_name_is_never_a_pattern(tmp_path):
    path = write(tmp_path, '^a.*$,*,y\n"v 1",w,1\n"v, two",x,0\n')
    assert read(path, drafted(path, "y")).row(1) == ("v, two", "x", 0)


@pytest.mark.parametrize(
    ("text", "label", "first"),
    [
        ('{"a": "x", "y": 1}\n{"a": "z", "b": 0.5, "y": 0}\n', "y", ("x", 1, None)),
        ("1 0:3:1 1:9:0.5\n0 0:4:1 1:9:0.25\n", "1", (1, "3", 0.5)),
        ("1 0:3:1 0:4:1\n0 0:4:1 1:9:2 1:8:1\n", "1", (1, ["3", "4"], [], [])),
        ("1 3:1 9:0.5\n0 4:1 9:0.25\n", "1", (1, "3", 0.5)),
        ("1 3:2 9:0.5\n0 4:1\n", "1", (1, ["3", "9"], [2, 0.5])),
        ("1\x01a\x02b\x01\\N\n0\x01c\x010.5\n0\x01c\x011.5\n", "1", (1, ["a", "b"], None)),
        ("# a y\n1.5e+00 1.0e+00\n2.5e+00 0.0e+00\n", "y", (1.5, 1)),
    ],
    ids=["json", "libffm", "ragged libffm", "libfm", "ragged libfm", "hive", "numpy"],
)
def test_other_forms_are_drafted(tmp_path, text, label, first):
    path = write(tmp_path, text)
    assert read(path, drafted(path, label)).row(0) == first


def test_a_side_file_in_the_folder_is_no_part_of_the_log(tmp_path):
    write(tmp_path, "user,y\na,1\nb,0\na,0\n", "events.csv")
    write(tmp_path, "user,age\na,20\nb,30\n", "users.csv")
    with pytest.raises(UserError, match=r"users\.csv has not.*side_files"):
        drafted(tmp_path, "y")
    side = "data.side_files.users={path: users.csv, key: user, columns: [user, age]}"
    assert drafted(tmp_path, "y", side, "data.columns.age=dense").joined == {"age"}


def test_folders_give_columns_and_the_label(tmp_path):
    for y, country in enumerate(["fr", "no"]):
        write(tmp_path, "price\n1.5\n2.5\n", f"y={y}/country={country}/part")
    assert read(tmp_path, drafted(tmp_path, "y")).rows()[1:3] == [(2.5, 0, "fr"), (1.5, 1, "no")]


def test_the_split_follows_the_time_or_else_a_usable_order(tmp_path, table):
    assert drafted(write(tmp_path, table.reverse().write_csv()), "yes").split == "time"
    table = table.drop("seen at")
    assert drafted(write(tmp_path, table.write_csv()), "yes").split == "order"
    assert drafted(write(tmp_path, table.sort("yes").write_csv()), "yes").split == "random"


def test_a_headerless_rating_log_has_ids(tmp_path):
    path = write(tmp_path, "".join(f"{i % 40}::{i % 70}::{1 + i % 5}\n" for i in range(200)))
    assert read(path, drafted(path, "3")).row(4) == ("4", "4", 1)


def test_the_command_keeps_overrides_and_replaces_no_file(tmp_path):
    path = write(tmp_path, "café,y\né,1\nè,0\n".encode("latin-1"))
    config = tmp_path / "config.yaml"
    arguments = ["init", str(path), "--label", "y", "--out", str(config), "--json"]

    def run(*more):
        return CliRunner().invoke(build_app(arguments), [*arguments, *more])

    assert "data.encoding" in str(run().exception)
    assert json.loads(run("data.encoding=latin-1").stdout)["columns"]["café"] == "categorical"
    assert read(path, load_settings(str(config)).data).rows() == [("é", 1), ("è", 0)]
    assert "already exists" in str(run("data.encoding=latin-1").exception)
