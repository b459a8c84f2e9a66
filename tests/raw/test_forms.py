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
JSON = """{"ad": "00123456", "click": true, "price": 2.5, "site": 260, "more": {"a": [1]}}
{"click": 0, "price": null, "ad": "1234e567"}

{"click": "no", "price": 1200, "site": "\\u00e9", "ad": true}
"""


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
    "spark's tuples": "_1,_2,_3,_4\n" + BODY,
    "numpy header": "# " + CLEAN.replace(",", " "),
    "comments, no header": "# Clicks, by day\n" + BODY,
    "row numbers, no header": "".join(f"{i},{r}\n" for i, r in enumerate(BODY.splitlines())),
    "pandas's numbers": ",0,1,2,3\n" + "".join(f"{i},{r}\n" for i, r in enumerate(BODY.split())),
    "spaces before quotes": each_line(lambda line: ", ".join(f'"{c}"' for c in line.split(","))),
    "hive": BODY.replace(",", "\x01"),
    "json lines": JSON,
    "json lines from python": JSON.replace('"price": null', '"price": NaN'),
    "gzipped json lines": gzip.compress(JSON.encode()),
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


def test_libffm_fields_may_be_left_out_or_repeated(tmp_path):
    columns = CLICKS | {"ad": {"role": "multi_hot", "pooling": "weighted"}}
    path = write(tmp_path, "1 0:7:2.5 1:4:1 2:8:0.5 2:9:2\n\n0 2:8:1 1:5:1\n0\n")
    assert read(path, schema_of(columns)).rows() == [
        (1, 2.5, "4", ["8", "9"], [0.5, 2]),
        (0, 0, "5", ["8"], [1]),
        (0, 0, None, [], []),
    ]


def test_a_json_key_may_be_absent_from_a_whole_file(tmp_path):
    write(tmp_path, '{"click": 1, "price": 2, "site": "a"}\n', "part-0")
    write(tmp_path, '{"click": 0, "AD": "b"}\n', "part-1")
    assert read(tmp_path).rows() == [(1, 2, "a", None), (0, None, None, "b")]


def test_json_lists_are_multi_hot(tmp_path):
    path = write(tmp_path, '{"y": 1, "x": ["a, b", "c\\"d", null, 7]}\n{"y": 0, "x": []}\n')
    frame = read(path, schema_of({"y": "label", "x": "multi_hot"}))
    assert frame["x"].to_list() == [["a, b", 'c"d', "7"], []]


@pytest.mark.parametrize(
    ("cell", "values"),
    [("[New York, Oslo]", ["New York", "Oslo"]), ("[New York]", ["New York"]), ("[1 2]", [*"12"])],
)
def test_lists_as_spark_and_numpy_print_them(tmp_path, cell, values):
    frame = read(write(tmp_path, f"y\tx\n1\t{cell}\n"), schema_of({"y": "label", "x": "multi_hot"}))
    assert frame["x"].to_list() == [values]


def test_aligned_columns(tmp_path):
    path = write(tmp_path, '1   2.5  a     "b  c"\n 0  12   long  d \n')
    assert read(path).rows() == [(1, 2.5, "a", "b  c"), (0, 12, "long", "d")]


def test_numbers_as_numpy_saves_them(tmp_path):
    path = write(tmp_path, "# click price site ad\n" + f"{0:.18e} {2.5:.18e} {0:.18e} {11:.18e}\n")
    assert read(path).rows() == [(0, 2.5, "0", "11")]


def test_quotes_may_be_escaped_by_backslashes(tmp_path):
    rows = [r'1;2;"A \"B\"; C";"5\""', r'0;3;"C:\";"a\\b"']
    frame = read(write(tmp_path, "\n".join(rows)))
    assert frame.rows() == [(1, 2, 'A "B"; C', '5"'), (0, 3, "C:\\", r"a\\b")]


RATINGS = "".join(f"{i % 7},{100 + i},{1 + i % 5}\n" for i in range(20))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("0,1,2\n" + RATINGS, "header that pandas writes"),
        ("".join(f"{i},{row}\n" for i, row in enumerate(RATINGS.split())), "row numbers"),
        (RATINGS + "Total,2190,60\n,,\n", "line 21: it is a row of totals"),
    ],
)
def test_rows_and_columns_that_are_no_ratings_are_not_read_as_such(tmp_path, content, cause):
    schema = load_settings("movielens-ratings").data.model_copy(update={"side_files": {}})
    with pytest.raises(UserError, match=cause):
        read(write(tmp_path, content), schema)


@pytest.mark.parametrize(("header", "rows"), [(True, 20), (False, 21)])
def test_the_header_setting_decides_a_row_of_column_numbers(tmp_path, header, rows):
    schema = schema_of({"user": "user", "item": "item", "x": "dense"}, header=header)
    for need_label in (True, False):
        path = write(tmp_path, "0,1,2\n" + RATINGS)
        assert len(read(path, schema, need_label=need_label)) == rows


def test_a_test_file_of_one_row_a_user_keeps_its_users(tmp_path):
    schema = load_settings("movielens-ratings").data.model_copy(update={"side_files": {}})
    path = write(tmp_path, "".join(f"{i},{50 + i},{1 + i % 5},{10**9 + i}\n" for i in range(20)))
    assert read(path, schema).row(3)[:3] == ("3", "53", 4)


def test_a_label_may_end_with_a_full_stop(tmp_path):
    schema = schema_of({"x": "dense", "y": {"role": "label", "positive": ">9K"}})
    assert read(write(tmp_path, "1, >9K.\n2, <=9K.\n3, >9K\n"), schema)["y"].to_list() == [1, 0, 1]


def test_a_column_may_have_its_own_words_for_missing(tmp_path):
    columns = {"x": {"role": "dense", "missing": ["inf", -999]}, "z": "dense"}
    path = write(tmp_path, "x,z\ninf,1\n-999.0,-999\n2,3\n")
    assert read(path, schema_of(columns)).rows() == [(None, 1), (None, -999), (2, 3)]
