"""AUC, log loss and their kin over every scored row."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from crossfield.pipeline.ranks import from_all_ranks
from crossfield.pipeline.tasks.metrics.curves import Curves
from crossfield.pipeline.tasks.metrics.evaluation import MAX_SLICES, Evaluation, require_finite
from crossfield.pipeline.tasks.metrics.sums import SUMS, Scale, entropy, metrics_of, segment_sums
from crossfield.pipeline.tasks.metrics.tally import ENTRY, RUN_ROWS, Tally

Column = Tensor | np.ndarray


class ClickMetrics:
    """Takes batches with `update`, then `compute`s once.

    Outputs are logits, or on the `squared` scale estimates of a ±1 target. With `distributed`,
    every rank must call `compute`, whether or not it had rows, and gets the same result.
    """

    def __init__(
        self,
        scale: Scale = "logit",
        thorough: bool = False,
        distributed: bool = False,
        run_rows: int = RUN_ROWS,
    ) -> None:
        self._scale = scale
        self._thorough = thorough
        self._distributed = distributed
        self._all, self._by_group, self._by_slice = (Tally(distributed, run_rows) for _ in range(3))
        self._weight = 0.0
        self._not_finite = 0

    def update(
        self,
        outputs: Column,
        labels: Column,
        weights: Column | None = None,
        groups: Column | None = None,
        slices: Column | None = None,
    ) -> None:
        """One value a row in each. Labels are 0 or 1; groups and slices are integer ids."""
        scores = _array(outputs, torch.float32)
        weight = np.ones(len(scores)) if weights is None else _array(weights, torch.float64)
        self._weight += weight.sum()
        self._not_finite += int((~np.isfinite(scores)).sum())

        entries = np.zeros(len(scores), ENTRY)
        entries["cost"] = -(scores if self._scale == "logit" else scores.clip(-1, 1))
        entries["rows"] = 1
        entries["positive"] = weight * (_array(labels, torch.float32) > 0)
        entries["negative"] = weight - entries["positive"]
        counted = np.flatnonzero(weight > 0)
        self._all.add(entries.take(counted))
        for tally, ids in ((self._by_group, groups), (self._by_slice, slices)):
            if self._thorough and ids is not None:
                entries["segment"] = _array(ids, torch.int64)
                tally.add(entries.take(counted))

    def compute(self) -> Evaluation:
        """Details hold `curves`, and the largest `slices` with their `id`, `rows` and metrics."""
        totals = from_all_ranks((self._weight, self._not_finite), self._distributed)
        weight, not_finite = np.sum(totals, axis=0)
        require_finite(not_finite)
        found = self._overall(weight)
        if self._thorough:
            found.metrics.update(self._group_auc())
            found.details.update(self._largest_slices())
        return from_all_ranks(found, self._distributed)[0]

    def _overall(self, weight: float) -> Evaluation:
        curves, chunks = Curves(weight, self._scale), self._all.merged()
        if self._thorough:
            chunks = curves.passing(chunks)
        sums = np.concatenate(list(segment_sums(chunks, self._scale)))
        if not len(sums):
            return Evaluation({})
        metrics, details = metrics_of(sums[0], self._scale, self._thorough), {}
        if self._thorough:
            metrics["calibration_error"] = curves.calibration_error()
            details["curves"] = curves.points()
        rate = float(sums[0]["positive"] / (sums[0]["positive"] + sums[0]["negative"]))
        if self._scale == "squared":
            name, constant, power = "rmse", 2 * (rate * (1 - rate)) ** 0.5, 2
        else:
            name, constant, power = "logloss", entropy(rate), 1
        ratio = (metrics[name] / constant) ** power if constant else None
        return Evaluation(metrics, details, 0, {"mean": rate, name: constant}, ratio)

    def _group_auc(self) -> dict[str, float]:
        """The mean AUC of the groups that have both labels, each weighted by its rows' weight."""
        total = weight = 0.0
        for groups in segment_sums(self._by_group.merged(), self._scale):
            mixed = groups[(groups["positive"] > 0) & (groups["negative"] > 0)]
            weights = mixed["positive"] + mixed["negative"]
            total += weights @ (mixed["ordered"] / (mixed["positive"] * mixed["negative"]))
            weight += weights.sum()
        return {"gauc": float(total / weight)} if weight else {}

    def _largest_slices(self) -> dict[str, Any]:
        largest = np.zeros(0, SUMS)
        for slices in segment_sums(self._by_slice.merged(), self._scale):
            candidates = np.concatenate([largest, slices])
            largest = candidates[np.argsort(-candidates["rows"], kind="stable")[:MAX_SLICES]]
        reports = [
            {"id": int(sums["segment"]), "rows": int(sums["rows"])}
            | metrics_of(sums, self._scale, thorough=True)
            for sums in largest
        ]
        return {"slices": reports} if reports else {}


def _array(column: Column, dtype: torch.dtype) -> np.ndarray:
    tensor = column.detach() if isinstance(column, Tensor) else torch.tensor(column)
    return tensor.to("cpu", dtype).reshape(-1).numpy()
