"""The scripts in examples/."""

import runpy

import pytest

from crossfield.pipeline.tracking.session import Session
from tests.docs.pages import ROOT

PRINTS = {"click": "shuffled", "own_model": "ScaledFM", "recommend": "episode 5", "daily": "start"}


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda file: file.stem)
def test_an_example_runs(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("crossfield.pipeline.tracking.session._SendingSession", Unsent)
    runpy.run_path(str(script), run_name="__main__")
    assert PRINTS[script.stem] in capsys.readouterr().out


class Unsent(Session):
    """Spares each run the start of MLflow."""

    def __init__(self, store):
        pass

    def close(self):
        pass
