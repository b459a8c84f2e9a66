"""A model file stored by version 1 imports `models`, which is now the user's own name to use."""

import json
import sys
from pathlib import Path

import pytest

import crossfield
from crossfield.pipeline.config.model import model_class
from tests.formats.readings import scores, unpacked

HERE = Path(__file__).parent
EVERY_NAME = (HERE / "v1_imports.txt").read_text()  # that version 1's `models` offered
MINE = """
import models.deepfm
from models import layers

class Mine(models.deepfm.DeepFM):
    paper = layers.MLP.__name__
"""


@pytest.fixture(autouse=True)
def own_models(tmp_path, monkeypatch):
    (tmp_path / "own/models").mkdir(parents=True)
    (tmp_path / "own/models/__init__.py").write_text("OWNER = 'user'")
    monkeypatch.syspath_prepend(tmp_path / "own")
    yield
    sys.modules.pop("models", None)


def test_a_stored_model_file_finds_every_name_and_can_be_exported(tmp_path):
    folder = unpacked(HERE / "v1.zip", tmp_path)
    record = folder / "runs/clicks/run.json"
    values = json.loads(record.read_text())
    values["settings"]["model"]["name"] = "/gone/mine.py:Mine"
    record.write_text(json.dumps(values))
    (folder / "runs/clicks/model.py").write_text(EVERY_NAME + MINE)
    crossfield.export("clicks", folder / "again", workdir=folder)

    expected = json.loads((HERE / "v1.json").read_text())["run"]["scores"]
    for model in ("runs/clicks", "again"):
        assert scores(folder, model)["scores"] == pytest.approx(expected, abs=1e-5)
    assert __import__("models").OWNER == "user"


def test_a_new_run_of_such_a_file_is_given_the_upgrade_step(tmp_path):
    (tmp_path / "mine.py").write_text("from models.fm import FM\nclass Mine(FM): pass")
    with pytest.raises(
        crossfield.UserError, match=r"Import crossfield\.models\.click\.fm in place"
    ):
        model_class(f"{tmp_path}/mine.py:Mine")
