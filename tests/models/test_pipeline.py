"""Every click model through sharded training, saving and predicting, on synthetic data."""

import json
import re
from functools import cache
from pathlib import Path

import polars as pl
import pytest
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

from crossfield.jobs.cli import build_app
from crossfield.jobs.scoring.predict import predict
from crossfield.models.registry import MODELS
from crossfield.pipeline.runs import Run
from crossfield.pipeline.storage import Location
from tests.models.support import CLICK_MODELS
from tests.models.trained import RATES, TABLES, train_on_pairs
from tests.support import train_small, write_small


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module")
def trained(workdir):
    return cache(lambda name, *overrides: train_on_pairs(workdir, name, *overrides))


@pytest.fixture(scope="module")
def auc_on_new_rows(workdir):
    rows = write_small(workdir / "new.csv", rows=1500, seed=1)

    def measure(result):
        out = workdir / "scores.parquet"
        predict(Run.find(result["run"]), str(rows), Location.of(str(out)), on_ray=False)
        return roc_auc_score(pl.read_csv(rows)["label"], pl.read_parquet(out)["score"])

    return measure


def crossfield(*arguments):
    outcome = CliRunner().invoke(build_app(list(arguments)), arguments, catch_exceptions=False)
    assert outcome.exit_code == 0
    return outcome.stdout


@pytest.mark.parametrize(
    "case",
    [(name,) for name in CLICK_MODELS if name != "lr"]
    + [("snn", "model.pretrain=rbm"), ("nfm", "model.pretrain=true", "train.loss=squared")],
    ids=" ".join,
)
def test_model_learns_pairs_that_lr_cannot(case, trained, auc_on_new_rows):
    result = trained(*case)
    assert {table["kernel"] for table in result["tables"]} == {"fused"}
    assert auc_on_new_rows(result) >= max(auc_on_new_rows(trained("lr")), 0.5) + 0.05


def test_the_model_in_the_docs_learns_pairs(workdir, auc_on_new_rows):
    page = (Path(__file__).parents[2] / "docs" / "models.md").read_text()
    (workdir / "fwfm.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    name = f"model.name={workdir / 'fwfm.py'}:FwFM"
    assert auc_on_new_rows(train_small(workdir, name, *RATES, TABLES)) > 0.7


def test_crosses_learn_pairs_with_the_deep_side_stalled(workdir):
    stalled = ("train.optimizer.lr=1e-12", "train.tables.embedding.lr=1e-12", "train.epochs=3")
    common = ("model.name=wide_deep", "model.hidden=[1]", "train.tables.wide.lr=1", *stalled)
    assert train_small(workdir, *common, "model.crosses=[[user,item]]")["valid"]["auc"] > 0.8
    assert train_small(workdir, *common)["valid"]["auc"] < 0.65


def test_inspect_ranks_an_afms_pairs_by_attention(trained):
    run = trained("afm")["run"]
    pairs = json.loads(crossfield("inspect", run, "--json"))["attention"]["pairs"]
    assert len(pairs) == 8 * 7 // 2
    assert sum(pair["share"] for pair in pairs) == pytest.approx(1, abs=1e-5)
    assert pairs[0]["fields"] == ["user", "item"]
    assert "user × item" in crossfield("inspect", run)


def test_inspect_describes_any_run(trained):
    result = trained("lr")
    report = json.loads(crossfield("inspect", result["run"], "--json"))
    assert (report["model"], report["test"]) == ("lr", result["test"])
    assert "attention" not in report


def test_models_lists_every_model_with_its_paper_and_described_settings():
    models = json.loads(crossfield("models", "--json"))["models"]
    assert list(models) == list(MODELS)
    for entry in models.values():
        assert entry["paper"]
        assert all(setting["description"] for setting in entry["settings"].values())
    assert "Inner width of each residual unit." in crossfield("models", "deep_crossing")
