import numpy as np
import polars as pl
import pytest
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score

import crossfield
from crossfield.jobs.commands import evaluate as evaluate_command
from crossfield.jobs.commands.recommend import _table
from crossfield.jobs.scoring.evaluate import evaluate
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.serving.scorer import Scorer
from tests.serving.helpers import train_clicks, train_pairs


def test_click_metrics_and_slices_equal_scikit_learn(shipped):
    result = evaluate(Scorer.open(str(shipped.export)), str(shipped.file), slice_by="place")
    labels = shipped.rows["label"].cast(int).to_numpy()
    oracles = {"auc": roc_auc_score, "logloss": log_loss, "pr_auc": average_precision_score}
    for name, oracle in oracles.items():
        assert result["metrics"][name] == pytest.approx(oracle(labels, shipped.scores), abs=1e-5)
    assert {part["value"] for part in result["slices"]} == {"p0", "p1"}
    for part in result["slices"]:
        inside = (shipped.rows["place"] == part["value"]).to_numpy()
        expected = roc_auc_score(labels[inside], shipped.scores[inside])
        assert (part["rows"], part["auc"]) == (inside.sum(), pytest.approx(expected, abs=1e-5))


def test_weights_groups_and_recalibration_are_the_trainers(tmp_path):
    overrides = ("data.columns.count=weight", "data.columns.place=group", "data.negative_rate=0.5")
    result, rows = train_clicks(tmp_path, "model.name=fm", *overrides)
    rows.write_csv(tmp_path / "test.csv")
    metrics = evaluate(Scorer.open(result["run"]), str(tmp_path / "test.csv"))["metrics"]
    assert "gauc" in metrics and metrics == pytest.approx(result["test"], abs=1e-5)


@pytest.mark.parametrize("name, first", [("i_autorec", "rmse"), ("gmf", "ndcg_at_10")])
def test_user_item_metrics_are_the_trainers(tmp_path, name, first):
    result, rows = train_pairs(tmp_path, name)
    exported = crossfield.export(result["run"], tmp_path / "export", int8=True)
    assert (exported["int8"]["metric"], exported["onnx"]) == (first, True)
    metrics = evaluate(Scorer.open(result["run"]), str(tmp_path / "held_out.csv"))["metrics"]
    assert len(metrics) == 2
    assert metrics == pytest.approx({key: result["test"][key] for key in metrics}, abs=1e-5)
    if first == "rmse":
        errors = crossfield.load(result["run"]).predict(rows) - rows["rating"].cast(pl.Float64)
        assert metrics["mae"] == pytest.approx(np.abs(errors).mean(), abs=1e-5)
    else:  # a ranking needs no label, and a repeated pair is no miss
        known = rows.drop("rating")
        pl.concat([known, known[:400]]).write_csv(tmp_path / "twice.csv")
        twice = evaluate(Scorer.open(result["run"]), str(tmp_path / "twice.csv"))
        assert (twice["rows"], twice["metrics"]) == (len(rows), metrics)


def test_unlabelled_rows_and_unknown_slices_are_refused(shipped, tmp_path):
    scorer = Scorer.open(str(shipped.export))
    shipped.rows.drop("label").write_csv(tmp_path / "rows.csv")
    with pytest.raises(UserError, match="no label"):
        evaluate(scorer, str(tmp_path / "rows.csv"))
    with pytest.raises(UserError, match="Did you mean place"):
        evaluate(scorer, str(shipped.file), slice_by="plase")


def test_printed_values_cannot_break_lines_or_steer_the_terminal(shipped, monkeypatch, capsys):
    value, shown = "Malmö\n\x1b[2J", r"Malmö\n\x1b[2J"
    result = {"rows": 1, "metrics": {}, "slices": [{"value": value, "rows": 1}]}
    monkeypatch.setattr("crossfield.jobs.scoring.evaluate.evaluate", lambda *_: result)
    evaluate_command.command(str(shipped.export), "rows.csv", slice_by="town")
    assert f"town={shown} " in capsys.readouterr().out
    assert _table([{"user": value, "title": value, "source": "popular"}]).count(shown) == 3
