"""What `train`, `plan` and `doctor` tell the user."""

import json

import polars as pl
import pytest
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

from crossfield.jobs.cli import build_app
from crossfield.jobs.training.job import train
from crossfield.jobs.training.summary import summary
from tests.support import small_settings, trainer_scores


def run(*arguments):
    return CliRunner().invoke(build_app([*arguments]), arguments, catch_exceptions=False).stdout


def test_test_metrics_are_sliced_by_named_values(tmp_path):
    settings = small_settings(tmp_path, "model.name=fm", "evaluation.slice_by=place")
    result = train(settings)
    rows = pl.read_csv(settings.data.path).tail(result["rows"]["test"])
    rows = rows.with_columns(score=trainer_scores(result["run"]))
    slices = {report["value"]: report for report in result["test_details"]["slices"]}
    assert slices.keys() == {"p0", "p1"}
    for (value,), inside in rows.group_by("place"):
        assert slices[value]["auc"] == pytest.approx(
            roc_auc_score(inside["label"], inside["score"])
        )
        assert f"{value}: {len(inside)} rows" in summary(result, settings)


def test_without_data_tables_are_planned_at_their_caps():
    command = ["plan", "criteo", "data.max_size=5000", "data.columns.C2.hash_size=70", "--gpus=2"]
    planned = json.loads(run(*command, "--json"))
    rows = {table["name"].rpartition("/")[2]: table["rows"] for table in planned["tables"]}
    assert (rows["C1"], rows["C2"], len(planned["memory"])) == (5000, 70, 2)
    assert "5,000" in run(*command)


def test_doctor_takes_a_fused_step():
    assert json.loads(run("doctor", "--json"))["fused step"].startswith("works on")
