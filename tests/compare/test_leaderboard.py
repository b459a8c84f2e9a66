import numpy as np
import pytest
from scipy import stats

from crossfield.jobs.compare.leaderboard import leaderboard
from crossfield.jobs.compare.report import leaderboard_text
from crossfield.pipeline.errors import UserError


def runs(valid, test=None, metric="auc"):
    common = {"run": "folder", "parameters": 10, "train_rows_per_s": 5.0, "monitor": metric}
    return [
        common | {"higher_is_better": metric == "auc", "valid": {metric: v}, "test": {metric: t}}
        for v, t in zip(valid, test or valid, strict=True)
    ]


def test_ranks_on_validation_and_pairs_by_seed():
    low, high = [0.70, 0.75, 0.80], [0.702, 0.751, 0.803]
    board = leaderboard({"low": runs(low, test=[0.9] * 3), "high": runs(high)})
    best, second = board["leaderboard"]
    assert (best["model"], second["test"]["mean"]) == ("high", pytest.approx(0.9))
    expected = stats.ttest_rel(low, high).confidence_interval()
    assert second["valid"]["interval"] == pytest.approx(list(expected))


def test_intervals_hold_although_the_best_is_picked_afterwards():
    """Six equal models: plain 95% intervals against the winner would miss 0 too often."""
    missed, plain_missed = [], []
    for scores in np.random.default_rng(0).normal(size=(500, 6, 5)):
        board = leaderboard({str(n): runs(list(own)) for n, own in enumerate(scores)})
        best, *others = (row["valid"] for row in board["leaderboard"])
        missed += [other["interval"][1] < 0 for other in others]
        plain = stats.ttest_rel([other["scores"] for other in others], [best["scores"]], axis=1)
        plain_missed += list(plain.pvalue < 0.05)
    assert np.mean(missed) < 0.05 < np.mean(plain_missed)


def test_a_lower_rmse_wins_and_one_seed_claims_no_interval():
    board = leaderboard({"a": runs([0.9], metric="rmse"), "b": runs([0.8], metric="rmse")})
    assert [row["model"] for row in board["leaderboard"]] == ["b", "a"]
    assert board["leaderboard"][1]["valid"]["interval"] is None
    assert "One seed gives no spread" in leaderboard_text(board | {"folder": "here"})


def test_runs_without_validation_are_not_ranked_on_test():
    with pytest.raises(UserError, match="no validation metric"):
        leaderboard({"a": [run | {"valid": None} for run in runs([0.7, 0.8])]})
