"""When a data set is reused, and what a stop, a full disk or a second process does to it."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from crossfield.jobs.prepare import prepare
from crossfield.pipeline.data.prepare import digest, inputs, stage
from crossfield.pipeline.data.prepare.build import build_dataset
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.events import Working
from crossfield.pipeline.storage import Location
from tests.prepare.support import (
    NUMBERED,
    SIMPLE,
    numbered_rows,
    read_split,
    settings_for,
    small_chores,
    stored_files,
    write_csv,
)


@pytest.fixture
def settings(tmp_path):
    log = write_csv(tmp_path / "log.csv", numbered_rows(120))
    with small_chores(300, 400):
        yield settings_for(tmp_path / "work", NUMBERED | {"n": "dense"}, path=log)


@pytest.fixture
def unbroken(settings):
    dataset = prepare(settings).dataset
    files = stored_files(dataset)
    dataset.folder.delete()
    return files


def digest_for(columns=SIMPLE, **data):
    return digest.digest_of(inputs.Inputs.find(settings_for("work", columns, **data).data, "work"))


def test_a_second_run_reuses_the_first(settings):
    events = []
    first, second = prepare(settings, events.append), prepare(settings)
    assert (first.reused, second.reused) == (False, True)
    assert first.dataset == second.dataset
    assert events[-1] == Working("Encoding", 120, 120, "rows")
    assert not (first.dataset.folder / "scratch").exists()


def test_the_digest_follows_only_what_shapes_the_data(tmp_path):
    log, other = (write_csv(tmp_path / d / "log.csv", numbered_rows(5)) for d in ("a", "b"))
    plain = digest_for(path=log)
    assert digest_for(path=str(tmp_path / "a" / "*.csv"), seed=5) == plain
    assert digest_for(path=log, test=other, test_fraction=0.3) == digest_for(path=log, test=other)
    own = SIMPLE | {"a": {"role": "categorical", "min_count": 3}}
    assert digest_for(own, path=log, min_count=9) == digest_for(path=log, min_count=3)
    changes = [
        {},
        {"min_count": 2},
        {"max_size": 4},
        {"valid": other},
        {"test": other},
        {"test_fraction": 0.2},
        {"split": "random"},
        {"split": "random", "seed": 1},
        {"negative_rate": 0.5},
        {"negative_rate": 0.5, "seed": 1},
        {"skip_malformed": True},
        {"columns": NUMBERED},
    ]
    assert len({digest_for(path=log, **change) for change in changes}) == len(changes)


@pytest.mark.parametrize("hashed_bytes", [0, 1 << 20])
@pytest.mark.parametrize("changed", ["log.csv", "test.csv", "side.csv", "negatives.txt"])
def test_any_changed_input_changes_the_digest(tmp_path, monkeypatch, changed, hashed_bytes):
    monkeypatch.setattr(digest, "HASHED_BYTES", hashed_bytes)
    monkeypatch.chdir(tmp_path)
    for name in ("log.csv", "test.csv", "side.csv", "negatives.txt"):
        Path(name).write_text("u,i\n1,1\n")
    data = {
        "columns": {"u": "user", "i": "item"},
        "side_files": {"users": {"path": "side.csv", "key": "u", "columns": ["u", "age"]}},
        "path": "log.csv",
        "test": "test.csv",
        "test_negatives": "negatives.txt",
    }
    before, old = digest_for(**data), os.stat(changed)
    assert digest_for(**data) == before
    while os.stat(changed).st_ctime_ns == old.st_ctime_ns:  # the clock ticks in milliseconds
        Path(changed).write_text("u,i\n1,2\n")
    os.utime(changed, ns=(old.st_atime_ns, old.st_mtime_ns))  # the same size and date
    assert digest_for(**data) != before


@pytest.mark.parametrize("share", [0.1, 0.3, 0.5, 0.7, 0.9, 1.0])
def test_a_full_disk_is_named_and_the_work_continues(settings, monkeypatch, share):
    write, writes, room = Location.open_write, [], float("inf")

    def write_if_room(file):
        writes.append(file)
        if len(writes) >= room:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(file)

    monkeypatch.setattr(Location, "open_write", write_if_room)
    whole = prepare(settings).dataset
    expected, total = stored_files(whole), len(writes)
    whole.folder.delete()
    writes, room = [], int(share * total)
    with pytest.raises(UserError, match=r"is full.*continues"):
        prepare(settings)
    assert not (whole.folder / "manifest.json").exists()
    writes, room = [], float("inf")
    assert stored_files(prepare(settings).dataset) == expected
    assert len(writes) < (1.2 - share) * total


def test_a_disk_that_is_too_small_is_refused_first(settings, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(UserError, match=r"needs about .* are free"):
        prepare(settings)


KILLED = """
import os, signal, sys
from pyarrow import fs
from crossfield.jobs.prepare import prepare
from crossfield.pipeline.config.settings import Settings
from tests.prepare.support import small_chores

class Dying(fs.LocalFileSystem):
    def move(self, draft, file):
        if "/valid/" in file:
            os.kill(os.getpid(), signal.SIGKILL)
        super().move(draft, file)

fs.LocalFileSystem = Dying
with small_chores(300, 400):
    prepare(Settings.model_validate_json(sys.argv[1]))
"""


def test_a_killed_preparation_continues_without_reading_again(settings, unbroken, monkeypatch):
    killed = subprocess.run(
        [sys.executable, "-c", KILLED, settings.model_dump_json()], cwd=Path(__file__).parents[2]
    )
    assert killed.returncode == -signal.SIGKILL
    assert list(Path(settings.workdir).glob("datasets/*/valid/.*.tmp"))
    monkeypatch.delattr(stage, "read_piece")
    assert stored_files(prepare(settings).dataset) == unbroken


@pytest.mark.parametrize("overtaken_at", [1, 5, 8, 11, 14])
def test_a_preparation_that_another_overtakes_leaves_the_same_data(
    settings, unbroken, overtaken_at
):
    found = inputs.Inputs.find(settings.data, settings.workdir)
    folder = Location.of(settings.workdir) / "datasets" / digest.digest_of(found)
    chores, others = [], []

    def overtaken(function, items):
        for item in items:
            chores.append(item)
            if len(chores) == overtaken_at:
                others.append(prepare(settings).dataset)
            yield function(item)

    dataset = build_dataset(found, folder, overtaken)
    assert others == [dataset]
    assert stored_files(dataset) == unbroken


def test_malformed_rows_stop_the_job_or_are_kept_aside(tmp_path):
    log = tmp_path / "log.csv"
    log.write_text("y,a\n1,p\n0,q,extra\n0,p\nmaybe,r\n1,q\n")
    data = {"path": str(log), "valid_fraction": 0, "test_fraction": 0}
    with pytest.raises(UserError, match=r"log.csv, line 3"):
        prepare(settings_for(tmp_path, **data))
    dataset = prepare(settings_for(tmp_path, **data, skip_malformed=True)).dataset
    assert read_split(dataset, "train")["ids/a"] == [2, 2, 3]
    assert dataset.manifest.rejected_rows == 2
    assert "Skipped 2 malformed rows" in dataset.manifest.notes[0]
    ((file, _),) = (dataset.folder / "rejected").entries()
    kept = [json.loads(line) for line in file.read_bytes().splitlines()]
    assert [row["text"] for row in kept] == ["0,q,extra", "maybe,r"]
    assert kept[1]["where"] == f"{log}, line 5"
