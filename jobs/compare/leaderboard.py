"""Ranks models on validation, with an interval for each one's gap to the best."""

from statistics import fmean, stdev
from typing import Any

from scipy.special import stdtrit

from crossfield.pipeline.errors import UserError

MISS_RATE = 0.05
Result = dict[str, Any]


def leaderboard(results: dict[str, list[Result]]) -> dict[str, Any]:
    """From each model's training results, in the same order of seeds."""
    metric, higher_is_better = _common_metric([run for runs in results.values() for run in runs])

    def scores(model: str, split: str) -> list[float]:
        return [run[split][metric] for run in results[model] if metric in (run.get(split) or {})]

    ranked = sorted(results, key=lambda m: fmean(scores(m, "valid")), reverse=higher_is_better)
    rows = []
    for model in ranked:
        runs = results[model]
        row: dict[str, Any] = {"model": model, "runs": [run["run"] for run in runs]}
        for split in ("valid", "test"):
            own, best = scores(model, split), scores(ranked[0], split)
            row[split] = _summary(own, best, len(ranked)) if own else None
        row["parameters"] = runs[0]["parameters"]
        row["train_rows_per_s"] = fmean(run["train_rows_per_s"] or 0 for run in runs)
        rows.append(row)
    return {
        "metric": metric,
        "higher_is_better": higher_is_better,
        "seeds": len(results[ranked[0]]),
        "leaderboard": rows,
    }


def paired_interval(gaps: list[float], models: int) -> list[float]:
    """Student's interval for the mean gap, widened because the best was picked after the fact.

    Of the k(k-1)/2 pairs, the k-1 with the winner are shown. Lowering the miss rate by that
    share, 2/k, keeps it at 5% among those shown (Benjamini and Yekutieli's false coverage rate).
    """
    miss_rate = MISS_RATE * 2 / models
    margin = float(stdtrit(len(gaps) - 1, 1 - miss_rate / 2)) * stdev(gaps) / len(gaps) ** 0.5
    return [fmean(gaps) - margin, fmean(gaps) + margin]


def _summary(own: list[float], best: list[float], models: int) -> dict[str, Any]:
    gaps = [mine - theirs for mine, theirs in zip(own, best, strict=True)]
    return {
        "scores": own,
        "mean": fmean(own),
        "std": stdev(own) if len(own) > 1 else None,
        "gap": fmean(gaps),
        "interval": paired_interval(gaps, models) if len(own) > 1 and models > 1 else None,
    }


def _common_metric(runs: list[Result]) -> tuple[str, bool]:
    """Click models fitted by squared loss watch RMSE, which the others do not have."""
    for run in runs:
        if all(run["monitor"] in (other.get("valid") or {}) for other in runs):
            return run["monitor"], run["higher_is_better"]
    raise UserError(
        "These runs have no validation metric to be ranked on. "
        "Give data.valid, or a data.valid_fraction that leaves rows with both labels."
    )
