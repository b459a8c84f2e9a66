import os

import polars as pl
import pytest

from crossfield.pipeline.data.raw.files import find_files
from crossfield.pipeline.errors import UserError
from tests.raw.support import read, schema_of, write

DAYS = ["days/day_1.gz", "days/day_2.gz", "days/day_10.gz"]
PARTS = [f"logs/dt=2026-{day}/part-0" for day in ("04-30", "05-01", "05-02", "05-10")]
MARKERS = ["logs/_SUCCESS", "logs/dt=2026-05-01/.part-0.crc", "logs/_temporary/0/part-1"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("days", DAYS),
        ("days/day_?.gz", DAYS[:2]),
        ("days/day_[2..10].gz", DAYS[1:]),
        ("days/day_[..2]*", DAYS[:2]),
        ("logs", PARTS),
        ("logs/dt=[2026-05-01..2026-05-02]", PARTS[1:3]),
        ("logs/dt=[2026-05-02..]/part-*", PARTS[2:]),
        ("**/part-*", PARTS),
        ("copy [2]/log", ["copy [2]/log"]),
    ],
)
def test_paths_give_their_files_in_natural_order(tmp_path, pattern, expected):
    for name in [*DAYS, *PARTS, *MARKERS, "copy [2]/log"]:
        write(tmp_path, "x", name)
    write(tmp_path, "", "logs/dt=2026-05-01/part-1")
    found = find_files(f"{tmp_path}/{pattern}")
    assert [file.uri for file in found] == [f"{tmp_path}/{name}" for name in expected]


@pytest.mark.parametrize(("pattern", "cause"), [("log", "does not exist"), ("*.gz", "no files")])
def test_a_path_without_files_is_refused(tmp_path, pattern, cause):
    with pytest.raises(UserError, match=cause):
        find_files(f"{tmp_path}/{pattern}")


def test_a_pipe_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(UserError, match="is a pipe"):
        find_files(f"{tmp_path}/pipe")


def test_a_partition_folder_gives_its_column(tmp_path):
    write(tmp_path, "click,ad\n1,a\n", "country=S%C3%A3o/part-0")
    write(tmp_path, "click,ad\n0,b\n", "country=__HIVE_DEFAULT_PARTITION__/part-0")
    schema = schema_of({"click": "label", "country": "categorical", "ad": "categorical"})
    assert read(tmp_path, schema).rows() == [(1, "São", "a"), (0, None, "b")]


def test_rows_to_score_are_counted_where_folders_give_every_feature(tmp_path):
    pl.DataFrame({"click": [1, 0]}).write_parquet(write(tmp_path, "", "country=fr/part-0"))
    schema = schema_of({"click": "label", "country": "categorical"})
    assert read(tmp_path, schema, need_label=False).rows() == [("fr",), ("fr",)]
