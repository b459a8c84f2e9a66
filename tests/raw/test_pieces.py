"""The rows do not depend on where a file is cut."""

import csv
import gzip
import io
import pickle

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crossfield.pipeline.data.raw import blocks, dialect
from crossfield.pipeline.data.raw.files import find_files
from crossfield.pipeline.data.raw.pieces import plan_pieces
from crossfield.pipeline.data.raw.reader import read_piece
from crossfield.pipeline.errors import UserError
from tests.raw.support import read, schema_of, write

cells = st.text('a,"\n', max_size=5)
tables = st.lists(st.tuples(cells, cells), min_size=1, max_size=25)
quotings = st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])


def as_csv(row, quoting, line_end="\n"):
    text = io.StringIO()
    csv.writer(text, quoting=quoting, lineterminator=line_end).writerow(row)
    return text.getvalue().encode()


@settings(max_examples=150)
@given(tables, quotings)
def test_every_offset_finds_the_start_of_its_row(table, quoting):
    rows = [as_csv(row, quoting) for row in table]
    text, start = b"".join(rows), 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dialect, "MAX_LINE_BYTES", 26)  # the longest row, so windows start midway
        for row in rows:
            for offset in range(start, start + len(row)):
                found = dialect.Dialect(b",").last_row_start(lambda a, b: text[a:b], 0, offset)
                assert found == start
            start += len(row)


@settings(max_examples=60)
@given(tables, quotings, st.integers(5, 300), st.sampled_from(["\n", "\r\n"]), st.booleans())
def test_rows_equal_the_written_ones(tmp_path_factory, table, quoting, size, line_end, compressed):
    rows = [("click", "price", "site", "ad"), *((i % 2, i, *row) for i, row in enumerate(table))]
    text = b"".join(as_csv(row, quoting, line_end) for row in rows)
    path = write(tmp_path_factory.mktemp("pieces"), gzip.compress(text) if compressed else text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_BYTES", 40)
        frame = read(path, piece_bytes=size)
    assert frame.rows() == [(y, x, a.strip() or None, b.strip() or None) for y, x, a, b in rows[1:]]


def test_parquet_is_cut_between_row_groups(tmp_path):
    table = pl.DataFrame({"click": 1, "price": range(100), "site": "a", "ad": "b"})
    table.write_parquet(tmp_path / "log", row_group_size=10)
    pieces = pickle.loads(pickle.dumps(plan_pieces(find_files(tmp_path), schema_of(), 1)))
    frames = [frame for piece in pieces for frame in read_piece(piece, schema_of())]
    assert len(pieces) == 10
    assert pl.concat(frames)["price"].to_list() == [*range(100)]


@pytest.mark.parametrize("form", ["csv", "gzip", "json", "parquet"])
def test_small_files_are_parsed_together_but_keep_their_folders_and_lines(tmp_path, form):
    for day in range(9):
        clicks = [1, 5, 0] if day == 6 else [1, 0][: 1 + day % 2]
        table = pl.DataFrame({"click": clicks, "price": day, "ad": "a\nb" if day == 3 else "c"})
        path = write(
            tmp_path,
            table.write_ndjson() if form == "json" else table.write_csv() + "\n",
            f"site={day}/part",
        )
        if form == "parquet":
            table.write_parquet(path)
        elif form == "gzip":
            path.write_bytes(gzip.compress(path.read_bytes()))
    assert len(plan_pieces(find_files(tmp_path), schema_of(), 1 << 20)) == 1
    rejected = []
    frame = read(tmp_path, on_rejected=rejected.extend)
    assert frame["price"].to_list() == [0, 1, 1, 2, 3, 3, 4, 5, 5, 6, 6, 7, 7, 8]
    assert frame["site"].cast(float).to_list() == frame["price"].to_list()
    place = {"parquet": "row 2", "json": "line 2"}.get(form, "line 3")
    assert [row.where for row in rejected] == [f"{tmp_path}/site=6/part, {place}"]


def test_a_quote_left_open_in_one_file_is_not_closed_by_the_next(tmp_path):
    write(tmp_path, '1,2,a,b\n1,2,a,"b\n', "part-0")
    write(tmp_path, '0,3,a,b"\n', "part-1")
    with pytest.raises(UserError, match="part-0, line 2: a quote is never closed"):
        read(tmp_path)
