"""An input that changes while it is read is refused, and nothing of it is kept."""

import gzip
import os

import polars as pl
import pytest

from crossfield.jobs import prepare as job
from crossfield.pipeline.data.prepare import build
from crossfield.pipeline.data.raw import blocks
from crossfield.pipeline.data.raw.files import find_files
from crossfield.pipeline.data.raw.pieces import plan_pieces
from crossfield.pipeline.data.raw.reader import read_piece
from crossfield.pipeline.errors import UserError
from tests.prepare.support import ALL_TRAIN, SIMPLE, read_vocabulary, settings_for

CHANGED = "changed while it was being read"


def save(path, value, form="csv"):
    table = pl.DataFrame({"y": [0, 1] * 100, "a": value})
    if form == "parquet":
        table.write_parquet(path, row_group_size=50)
    else:
        text = table.write_csv().encode()
        path.write_bytes(gzip.compress(text) if form == "gzip" else text)
    return path


def replace(path, form="csv"):
    """By a file of the same size and time, as `cp -p` and `mv` can."""
    new, status = save(path.with_name(".new"), "new", form), path.stat()
    os.utime(new, ns=(status.st_atime_ns, status.st_mtime_ns))
    new.replace(path)


CHANGES = {
    "replaced": replace,
    "truncated": lambda path, _: os.truncate(path, path.stat().st_size // 2),
    "removed": lambda path, _: path.unlink(),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("form", ["csv", "gzip", "parquet"])
def test_rows_to_score_come_from_one_state_of_a_file(tmp_path, monkeypatch, form, change):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 100)
    path, schema = save(tmp_path / "log", "old", form), settings_for(tmp_path).data
    pieces = plan_pieces(find_files(path), schema, 300, need_label=False)
    frames = (frame for piece in pieces for frame in read_piece(piece, schema))
    next(frames)
    CHANGES[change](path, form)
    with pytest.raises(UserError, match=CHANGED):
        next(frames)


def once_after(monkeypatch, module, name, change):
    step = getattr(module, name)

    def changing(*arguments, **options):
        result = step(*arguments, **options)
        monkeypatch.setattr(module, name, step)
        change()
        return result

    monkeypatch.setattr(module, name, changing)


@pytest.mark.parametrize("step", ["digest_of", "check_disk"])
def test_a_changed_log_leaves_no_data_set(tmp_path, monkeypatch, step):
    path = save(tmp_path / "log", "old")
    settings = settings_for(tmp_path / "work", path=str(path), **ALL_TRAIN)
    once_after(monkeypatch, job, step, lambda: replace(path))
    with pytest.raises(UserError, match=CHANGED):
        job.prepare(settings)
    assert not [*tmp_path.glob("work/datasets/*")]
    save(path, "old")
    assert read_vocabulary(job.prepare(settings).dataset, "a") == [("old", 200)]


def test_a_side_file_in_the_logs_folder_is_joined_and_watched(tmp_path, monkeypatch):
    (tmp_path / "logs/dt=1").mkdir(parents=True)
    (tmp_path / "logs/dt=1/part").write_text("0,u\n1,u\n")
    (side := tmp_path / "logs/users").write_text("u,old\n")
    sides = {"users": {"path": "users", "key": "a", "columns": ["a", "b"]}}
    data = {"path": str(tmp_path / "logs"), "side_files": sides, **ALL_TRAIN}
    settings = settings_for(tmp_path / "work", SIMPLE | {"b": "categorical"}, **data)
    once_after(monkeypatch, build, "stage", lambda: side.write_text("u,newer\n"))
    with pytest.raises(UserError, match=f"users {CHANGED}"):
        job.prepare(settings)
    assert not [*tmp_path.glob("work/datasets/*")]
    assert read_vocabulary(job.prepare(settings).dataset, "b") == [("newer", 2)]
