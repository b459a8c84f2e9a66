"""Files as people save them give the clean file's rows."""

import gzip
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from crossfield.pipeline.config.load import load_settings
from crossfield.pipeline.errors import UserError
from tests.raw.support import CLICKS, read, schema_of, write

ROWS = [(1, 2.5, "260", "00123456"), (0, None, None, "1234e567"), (0, 1200, "é", "true")]
BODY = "1,2.5,260,00123456\n0,,,1234e567\n0,1200,é,true\n"
HEADER = "click,price,site,ad\n"
CLEAN = HEADER + BODY


def each_line(change):
    return "".join(f"{change(line)}\n" for line in CLEAN.splitlines())


FORMS = {
    "clean": CLEAN,
    "no header": BODY,
    "no last line end": CLEAN[:-1],
    **{f"separator {s!r}": CLEAN.replace(",", s) for s in ("\t", ";", "|", "::", ", ")},
    **{f"headerless {s!r}": BODY.replace(",", s) for s in ("\t", ";", "|", "::", " ")},
    **{f"line end {end!r}": CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\r\r\n")},
    "byte-order mark": "\ufeff" + CLEAN,
    "byte-order mark, no header": "\ufeff" + BODY,
    "header case": " Click,PRICE,Site ,a_d\n" + BODY,
    "spark header": "_c0,_c1,_c2,_c3\n" + BODY,
    "reversed": each_line(lambda line: ",".join(line.split(",")[::-1])),
    "index column": ",click,price,site,ad\n" + "".join(f"7,{r}\n" for r in BODY.splitlines()),
    "title": "Clicks of May,,,\nExported,2026-05-01\n\n" + CLEAN,
    "title, no header": "Clicks of May\n\n" + BODY,
    "empty rows": each_line(lambda line: f"{line}\n\n,,,\n  "),
    "all quoted": each_line(lambda line: ",".join(f'"{cell}"' for cell in line.split(","))),
    "last separator": each_line(lambda line: f"{line},"),
    "last separator, no header": BODY.replace("\n", ",\n"),
    "header again": CLEAN.replace("0,1200", HEADER + "0,1200"),
    "files with marks, joined": "\ufeff" + CLEAN.replace("0,1200", f"\ufeff{HEADER}0,1200"),
    "padded title, no header": "Clicks of May,,,\n,,,\n" + BODY,
    "floats": CLEAN.replace("260", "260.0").replace("\n1,", "\n1.0,"),
    "exponent": CLEAN.replace("260", "2.6e+02"),
    "words": HEADER + "Yes,2.5,260,00123456\nno,N/A,,1234e567\nFALSE,1200,e\u0301,True\n",
    "signs": CLEAN.replace("\n1,", "\n+1,").replace("\n0,", "\n-1,"),
    "decimal comma": CLEAN.replace(",", ";").replace("2.5", "2,5").replace("1200", "1.200"),
    "thousands": CLEAN.replace("1200", '"1,200"'),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip in members": gzip.compress(HEADER.encode()) + gzip.compress(BODY.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_form_gives_the_clean_rows(tmp_path, form):
    frame = read(write(tmp_path, FORMS[form]))
    assert frame.rows() == ROWS
    assert frame.dtypes == [pl.Float32, pl.Float64, pl.String, pl.String]


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16"])
def test_another_encoding_needs_its_setting(tmp_path, encoding):
    path = write(tmp_path, CLEAN.encode(encoding))
    with pytest.raises(UserError, match=rf"{path}.*data\.encoding"):
        read(path)
    assert read(path, schema_of(encoding=encoding)).rows() == ROWS


def test_parquet_columns_may_be_typed_or_text(tmp_path):
    typed = {
        "AD": [7, None],
        "site": [260.0, float("nan")],
        "click": [True, False],
        "price": [3, 4],
    }
    text = {"click": ["1", "0"], "price": ["3", "4.0"], "site": ["260", ""], "ad": ["7.0", None]}
    pl.DataFrame(typed).write_parquet(tmp_path / "a")
    pl.DataFrame(text).write_parquet(tmp_path / "b")
    assert read(tmp_path).rows() == [(1, 3, "260", "7"), (0, 4, None, None)] * 2


@pytest.mark.parametrize("content", ["2.5,a,b\n", "id,price,site,ad\n1,2.5,a,b\n"])
def test_unlabelled_rows_are_scored_but_not_trained_on(tmp_path, content):
    path = write(tmp_path, content)
    assert read(path, need_label=False).rows() == [(2.5, "a", "b")]
    with pytest.raises(UserError, match="no label column"):
        read(path, schema_of(header=content.startswith("id") or None))


def test_scoring_ignores_the_label_and_keeps_cells_as_they_are(tmp_path):
    path = write(tmp_path, "Id,click,price,site,ad\n007,?,2.50,260.0,b\n")
    frame = read(path, need_label=False, keep=["id", "price", "site"])
    assert frame.rows() == [(2.5, "260", "b", "007", "2.50", "260.0")]


def test_a_bare_row_of_missing_values_is_scored(tmp_path):
    frame = read(write(tmp_path, "1\ta\tb\n\t\t\n\n"), need_label=False)
    assert frame.rows() == [(1, "a", "b"), (None, None, None)]


def test_a_first_row_with_one_value_is_no_title(tmp_path):
    path = write(tmp_path, "a,,\nb,c,d\n")
    schema = schema_of(CLICKS | {"price": "categorical"})
    assert read(path, schema, need_label=False).rows() == [("a", None, None), ("b", "c", "d")]


def test_parquet_types_that_polars_lacks(tmp_path):
    table = {
        "price": pa.array([Decimal("2.5")], pa.decimal256(76, 38)),
        "when": pa.array([60_000], pa.timestamp("ms", "+05:30")),
        "size": pa.array([0.5]).cast(pa.float16()),
    }
    pq.write_table(pa.table(table), tmp_path / "table")
    schema = schema_of({"price": "dense", "when": "time", "size": "categorical"})
    assert read(tmp_path / "table", schema).rows() == [(2.5, 60, "0.5")]


def test_other_names_are_matched_by_position_only_on_request(tmp_path):
    path = write(tmp_path, "y,cost,domain,creative\n" + BODY)
    with pytest.raises(UserError, match=r"no column click, price.*It has y, cost"):
        read(path)
    assert read(path, schema_of(header=True)).rows() == ROWS


def test_the_training_header_setting_takes_no_row_from_a_scored_file(tmp_path):
    assert len(read(write(tmp_path, BODY), schema_of(header=True), need_label=False)) == 3


def test_numbered_columns_are_a_header(tmp_path):
    schema = schema_of(CLICKS | {"slot": "categorical"})
    assert read(write(tmp_path, "0,1,2,3,4\n0,5,a,b,c\n"), schema).rows() == [(0, 5, "a", "b", "c")]


def test_short_rows_are_padded_only_on_request(tmp_path):
    path = write(tmp_path, "1\t2\ta\tb\n0\t3\n1\t4\tc\n")
    with pytest.raises(UserError, match=r"line 2: expected 4 columns, found 2.*pad_short_rows"):
        read(path)
    rows = read(path, schema_of(pad_short_rows=True)).rows()
    assert rows == [(1, 2, "a", "b"), (0, 3, None, None), (1, 4, "c", None)]


def test_quotes_inside_a_cell_are_text(tmp_path):
    path = write(tmp_path, '1::2::5" disk::"Weird Al" live\n0::3::"a::b"::7" disk\n')
    assert read(path).rows() == [(1, 2, '5" disk', '"Weird Al" live'), (0, 3, "a::b", '7" disk')]


@pytest.mark.parametrize(
    ("content", "time"),
    [("u\t7\t4\n", None), ("u::7::4::99\n", 99), ("userId,movieId,rating,ts\nu,7,4.5,99\n", 99)],
)
def test_rating_logs_with_aliases_and_an_optional_time(tmp_path, content, time):
    columns = {
        "user": {"role": "user", "aliases": ["user_id"]},
        "item": {"role": "item", "aliases": ["movie_id"]},
        "rating": {"role": "label", "threshold": 4},
        "ts": {"role": "time", "optional": True},
    }
    assert read(write(tmp_path, content), schema_of(columns)).rows() == [("u", "7", 1, time)]


def test_libfm_has_one_pair_a_field(tmp_path):
    path = write(tmp_path, "-1 0:2.5 4:1 9:1\r\n\r\n1 0:3  5:1 8:1.0\r\n")
    assert read(path).rows() == [(0, 2.5, "4", "9"), (1, 3, "5", "8")]


def test_a_last_multi_hot_column_takes_the_other_libfm_pairs(tmp_path):
    columns = {"y": "label", "terms": {"role": "multi_hot", "pooling": "weighted"}}
    frame = read(write(tmp_path, "1 3:0.5 7:2\n0 4:1\n0\n"), schema_of(columns))
    assert frame.rows() == [(1, ["3", "7"], [0.5, 2]), (0, ["4"], [1]), (0, [], [])]


def test_avazu_gives_the_hour_and_weekday(tmp_path):
    schema = load_settings("avazu").data
    header = [name for name, column in schema.columns.items() if not column.source]
    rows = [["9" * 20, "0", hour, *"x" * 21] for hour in ("14102100", "14102623")]
    path = write(tmp_path, "".join(",".join(row) + "\n" for row in [header, *rows]))
    for need_label in (True, False):
        frame = read(path, schema, need_label=need_label)
        assert frame.select("hour_of_day", "weekday").rows() == [("0", "2"), ("23", "7")]
        assert "id" not in frame.columns


def test_a_header_with_a_wrong_name_is_not_scored_as_a_row(tmp_path):
    schema = schema_of({"user": "user", "item": "item"})
    with pytest.raises(UserError, match="no column item"):
        read(write(tmp_path, "user,product\nann,hat\n"), schema, need_label=False)
