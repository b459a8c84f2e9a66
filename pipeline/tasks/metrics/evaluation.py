"""What measuring gives, for one target and for several."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from crossfield.pipeline.errors import UserError
from crossfield.pipeline.metric_names import TARGETS, of_target

MAX_SLICES = 50
LOSS_RATIO = "loss_ratio"


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, float]
    details: dict[str, Any] = field(default_factory=dict)  # as JSON; "note" goes in the summary
    rows: int = 0
    # The labels' `mean`, and the loss of always predicting it, under that metric's name.
    constant: dict[str, float] = field(default_factory=dict)
    loss_ratio: float | None = None  # the model's loss over that one's, unless that is 0

    def report(self) -> dict[str, Any]:
        """The details for a result, which has no room for curves."""
        own = {key: value for key, value in self.details.items() if key != "curves"}
        for name, details in own.pop(TARGETS, {}).items():
            own.setdefault(TARGETS, {})[name] = Evaluation({}, details).report()
        return own


def combined(by_target: Mapping[str, Evaluation], weights: Mapping[str, float]) -> Evaluation:
    """One target's stays as it is. Of several, the first metric is the mean of their ratios."""
    if len(by_target) == 1:
        return next(iter(by_target.values()))
    ratios = [(weights[n], e.loss_ratio) for n, e in by_target.items() if e.loss_ratio is not None]
    total = sum(weight for weight, _ in ratios)
    ratio = float(sum(weight * ratio for weight, ratio in ratios) / total) if total else None
    metrics = {} if ratio is None else {LOSS_RATIO: ratio}
    constant: dict[str, float] = {}
    for name, found in by_target.items():
        metrics |= of_target(name, found.metrics)
        constant |= of_target(name, found.constant)
    details = {TARGETS: {name: found.details for name, found in by_target.items()}}
    return Evaluation(metrics, details, 0, constant, ratio)


def require_finite(other_rows: float) -> None:
    if other_rows:
        raise UserError(
            f"The model's output is not finite for {other_rows:,.0f} rows: training has "
            "diverged. Lower train.optimizer.lr, or the tables' lr."
        )
