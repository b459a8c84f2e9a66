import itertools
import re
from types import SimpleNamespace

import pytest

from crossfield.pipeline.events import Notice, StageStarted, Trained, Working
from crossfield.pipeline.tracking import progress
from tests.tracking.support import play_stage


@pytest.fixture
def seconds_pass(monkeypatch):
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=itertools.count().__next__))


def test_a_log_file_gets_few_plain_lines(capsys, monkeypatch, seconds_pass):
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    with progress.progress_display() as show:
        show(StageStarted("main", 0, 100, 2, "cpu", "fp32", [], 1234))
        for step in range(1, 101):
            show(Trained("main", step, 0.5, 0.45, 0.01, 54321.0, 0.0, 1.0))
    out, err = capsys.readouterr()
    assert not out and "\x1b" not in err
    assert 3 < len(err.splitlines()) < 20
    assert re.search(r"step \d+/100  loss 0.4500  54,321 rows/s  0:0\d:\d\d left", err)


def test_a_terminal_gets_bars_and_no_text_is_markup(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    with progress.progress_display() as show:
        show(Working("Reading [/red] day_[0].tsv", 5, 10))
        show(Notice("column [bold]:smile: from s3://id:hunter2@bucket"))
        play_stage(show)
    out, err = capsys.readouterr()
    assert not out and "━" in err and "1,000 rows/s" in err
    assert "Reading [/red] day_[0].tsv" in err
    assert "column [bold]:smile: from s3://bucket" in err


def test_the_end_of_a_slow_validation_is_no_count_of_rows(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    with progress.progress_display() as show:
        show(Working("Validating"))
        show(Working("Validating", 1, 1))
    assert capsys.readouterr().err == "Validating\n"
