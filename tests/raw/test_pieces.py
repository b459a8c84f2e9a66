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
