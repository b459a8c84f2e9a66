"""Scores are reused only while the code that made them stays the same."""

import importlib

import pytest

from crossfield.jobs.training import code_digest as digests
from crossfield.pipeline import package
from crossfield.pipeline.config.settings import ModelChoice
from tests.compare.test_compare import compare_small


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Edits a copy of a module, as if between two commands."""
    package.copy_package(tmp_path)
    monkeypatch.setattr(package, "PACKAGE", tmp_path / "crossfield")

    def edit(name):
        copy = tmp_path / f"{name.replace('.', '/')}.py"
        copy.write_text(copy.read_text() + "\nEDITED = True\n")
        monkeypatch.setattr(importlib.import_module(name), "__file__", str(copy))
        digests._pipeline_digest.cache_clear()

    yield edit
    digests._pipeline_digest.cache_clear()


def test_compare_trains_again_the_model_that_was_edited_and_no_other(tmp_path, edit):
    before, _ = compare_small(tmp_path, models=["lr", "fm"])
    edit("crossfield.models.click.fm")
    after, trained = compare_small(tmp_path, models=["lr", "fm"])
    old, new = ({row["model"]: row["runs"] for row in b["leaderboard"]} for b in (before, after))
    assert trained == [0] and old["lr"] == new["lr"] and old["fm"] != new["fm"]


@pytest.mark.parametrize(
    "module", ["models.click.fm", "models.layers.mlp", "pipeline.training.schedule"]
)
def test_ancestors_layers_and_the_pipeline_count(tmp_path, edit, module):
    (tmp_path / "mine.py").write_text("from crossfield.models.click.deepfm import DeepFM as Net")
    choices = [ModelChoice(name="deepfm"), ModelChoice(name=f"{tmp_path}/mine.py:Net")]
    before = set(map(digests.code_digest, choices))
    edit(f"crossfield.{module}")
    assert before.isdisjoint(map(digests.code_digest, choices))


def test_a_file_that_a_users_model_imports_counts(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my_sizes.py").write_text("DEPTH = 1")
    source = "from my_sizes import DEPTH\nfrom crossfield.models.click.lr import LR"
    (tmp_path / "mine.py").write_text(source)
    choice = ModelChoice(name=f"{tmp_path}/mine.py:LR")
    before = digests.code_digest(choice)
    (tmp_path / "my_sizes.py").write_text("DEPTH = 2")
    assert digests.code_digest(choice) != before
