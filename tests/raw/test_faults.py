import gzip
import random

import polars as pl
import pyarrow as pa
import pytest

from crossfield.pipeline.config.schema import Schema
from crossfield.pipeline.config.validation import validate
from crossfield.pipeline.data.raw import blocks, rows
from crossfield.pipeline.data.raw.limits import MAX_COLUMNS, MAX_LINE_BYTES
from crossfield.pipeline.errors import UserError
from tests.raw.support import read, schema_of, write

BEFORE = b'click,price,site,ad\n\n1,2,"two\nlines",b\n' + b"0,1,a,b\n" * 60  # 64 lines
AFTER = b"1,3,c,d\n" * 20
FAULTS = {
    b"1,2,a": "expected 4 columns, found 3",
    b"1,2,a,b,": "expected 4 columns, found 5",
    b"1,cheap,a,b": "price is 'cheap', which is not a number",
    b"1,inf,a,b": "price is 'inf'",
    b'1,"1,234",a,b': "data.decimal",
    b"2,2,a,b": "click is '2', which is not a label",
    b",2,a,b": "click is empty",
    b"1,2,caf\xe9,b": "data.encoding",
    b'1,2,"open,b': "a quote is never closed",
}


@pytest.mark.parametrize("row", FAULTS)
@pytest.mark.parametrize("form", ["whole", "pieces", "gzip"])
def test_a_malformed_row_is_named_or_skipped(tmp_path, monkeypatch, row, form):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 200 if form == "gzip" else 1 << 20)
    text = BEFORE + row + b"\n" + AFTER
    path = write(tmp_path, gzip.compress(text) if form == "gzip" else text)
    size = 200 if form == "pieces" else 1 << 20
    with pytest.raises(UserError, match=f"{path}, line 65: .*{FAULTS[row]}"):
        read(path, piece_bytes=size)
    rejected = []
    frame = read(path, piece_bytes=size, on_rejected=rejected.extend)
    assert frame["price"].to_list() == [2] + [1] * 60 + [3] * 20
    expected = (f"{path}, line 65", row.decode(errors="backslashreplace"))
    assert [(r.where, r.text) for r in rejected] == [expected]


def test_a_short_row_and_a_long_one_do_not_cancel_out(tmp_path):
    with pytest.raises(UserError, match="line 2: expected 4 columns, found 3"):
        read(write(tmp_path, "1,2,a,b\n1,2,a\n1,2,a,b,c\n1,2,a,b\n"))


def test_rows_skipped_deep_in_a_file_are_placed_by_byte(tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "_COUNTED_BYTES", 100)
    path, rejected = write(tmp_path, BEFORE + b"1,2\n" + AFTER), []
    read(path, piece_bytes=200, on_rejected=rejected.extend)
    assert [r.where for r in rejected] == [f"{path}, byte {len(BEFORE)}"]


def test_faults_in_parquet_and_libfm_are_placed(tmp_path):
    table = pl.DataFrame({"click": [0, 1, 1, 5], "price": 1, "site": "a", "ad": "b"})
    table.write_parquet(tmp_path / "table", row_group_size=2)
    with pytest.raises(UserError, match="row 4: click is '5'"):
        read(tmp_path / "table", piece_bytes=1)
    for row, cause in (("1 0:1 2:1", "expected 3 id:value"), ("1 0:1 2:0.5 3:1", "site is not")):
        with pytest.raises(UserError, match=f"line 3: {cause}"):
            read(write(tmp_path, f"1 0:1 2:1 3:1\n\n{row}\n"))


@pytest.mark.parametrize("kind", ["gzip", "zstd", "parquet"])
@pytest.mark.parametrize("lost", [3, 50_000])
def test_a_truncated_file_is_an_error_even_when_skipping(tmp_path, kind, lost):
    numbers = random.Random(0).sample(range(10**9), 30_000)
    table = pl.DataFrame({"click": 1, "price": numbers, "site": "a", "ad": "b"})
    table.write_parquet(tmp_path / "table")
    whole = (tmp_path / "table").read_bytes()
    if kind != "parquet":
        whole = pa.compress(table.write_csv().encode(), kind, asbytes=True)
    with pytest.raises(UserError, match="truncated"):
        read(write(tmp_path, whole[:-lost]), on_rejected=[].extend)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\n \n", "is empty"),
        (b"click,price,site,ad\n", "is empty"),
        (b"PK\x03\x04....", "spreadsheet"),
        (b"ARROW1\0\0\xff", "an Arrow file"),
        (b'[{"click": 1, "price": 2, "site": "a", "ad": "b"}]\n', "is JSON"),
        (b'{"click": 1, "cost": 2, "site": "a", "ad": "b"}\n', "no column price"),
        (b'{"click": 1, "price": 2, "site": "a", "ad": "b"}\n' * 2 + b"\n{\n", "line 4: .*JSON"),
        (b"1 0:2 4:1 9:1\n0 1:3 5:1 8:1\n", "price is dense, but has index 0 .* 1 in others"),
        (b"1 0:0:2 1:4:1 2:9:1\n0 3:8:1\n", "line 2: 3:8:1 is not .* field from 0 to 2"),
        (b"1 0:0:2 1:4:1 1:5:1\n", "line 1: site has several pairs"),
        (b"0,1,2,3\n1,5,7,9\n", "header that pandas writes"),
        (b"1;2;a;b\n" * 60 + b"1;1.200;a;b\n", "line 61: .*data.decimal"),
        (b"1,2\n3,4\n", "have 2 columns"),
        (b"click,price,site,site,ad\n1,2,a,b,c\n", "two columns are named site"),
        (b"1;1.200;a;b\n", "data.decimal"),
        (b"1," * MAX_COLUMNS + b"1\n", "limit is 10,000"),
        (b"x" * 3 * MAX_LINE_BYTES, "line 1: .*limit of 1 MiB"),
        (BEFORE + b"1,2,a," + b"x" * 3 * MAX_LINE_BYTES + b"\n", "line 65: .*limit of 1 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_file_is_refused(tmp_path, content, cause):
    with pytest.raises(UserError, match=cause):
        read(write(tmp_path, content))


def test_quotes_can_be_plain_text(tmp_path):
    path = write(tmp_path, '1\t2\t"a\tb\n\n0\t3\tc"\td\n')
    assert read(path, schema_of(quoted=False)).rows() == [(1, 2, '"a', "b"), (0, 3, 'c"', "d")]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"columns": {"a": "time", "b": "time"}}, "both have the role time"),
        ({"columns": {"a": {"role": "dense", "threshold": 4}}}, "no effect"),
        ({"columns": {"a": {"role": "label", "threshold": 4, "rating": True}}}, "only one"),
        ({"columns": {"a": {"role": "categorical", "source": "t", "part": "hour"}}}, "no column t"),
        ({"encoding": "utf-9"}, "not an encoding"),
    ],
)
def test_a_schema_that_makes_no_sense_is_refused(values, cause):
    with pytest.raises(UserError, match=cause):
        validate(Schema, values)
