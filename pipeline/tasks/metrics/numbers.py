"""The errors of predicted ratings and amounts, from sums that batches and workers can add up."""

import numpy as np
import torch
from torch import Tensor

from crossfield.pipeline.ranks import from_all_ranks
from crossfield.pipeline.tasks.metrics.evaluation import MAX_SLICES, Evaluation, require_finite

Slices = tuple[np.ndarray, np.ndarray]  # ids, and a row of sums for each


class NumberMetrics:
    """Like `ClickMetrics`. `amounts` are 0 or more, and are judged by their Poisson deviance."""

    def __init__(self, amounts: bool, thorough: bool, distributed: bool) -> None:
        self._amounts, self._thorough, self._distributed = amounts, thorough, distributed
        self._sums, self._not_finite = np.zeros(9), 0
        self._slices: list[Slices] = []

    def update(
        self,
        scores: Tensor,
        labels: Tensor,
        weights: Tensor | None = None,
        groups: Tensor | None = None,
        slices: Tensor | None = None,
    ) -> None:
        p, y = scores.double(), labels.double()
        one, error = torch.ones_like(y), p - y
        logs = (y.xlogy(y), y.xlogy(p)) if self._amounts else (0 * one, 0 * one)
        terms = torch.stack([one, y, p, y.square(), error.square(), error.abs(), *logs], dim=1)
        terms = torch.column_stack([one, terms if weights is None else terms * weights[:, None]])
        self._sums += terms.sum(dim=0).numpy()
        self._not_finite += int((~p.isfinite()).sum())
        if self._thorough and slices is not None:
            self._slices.append((slices.numpy(), terms.numpy()))
            if sum(len(ids) for ids, _ in self._slices) > 2 * len(self._slices[0][0]):
                self._slices = [_merged(self._slices)]

    def compute(self) -> Evaluation:
        ranks = from_all_ranks((self._sums, self._not_finite, self._slices), self._distributed)
        require_finite(sum(count for _, count, _ in ranks))
        sums = np.sum([sums for sums, _, _ in ranks], axis=0)
        if not sums[1]:
            return Evaluation({})
        details = {}
        if parts := [part for _, _, slices in ranks for part in slices]:
            ids, of_slices = _merged(parts)
            details["slices"] = [
                {"id": int(ids[i]), "rows": int(of_slices[i, 0]), **self._metrics(of_slices[i])}
                for i in np.argsort(-of_slices[:, 0], kind="stable")[:MAX_SLICES]
                if of_slices[i, 1]
            ]
        metrics, (mean, _, y_squared, _, _, y_log_y, _) = self._metrics(sums), sums[2:] / sums[1]
        if self._amounts:
            name, power, constant = "deviance", 1, 2 * (y_log_y - mean * np.log(mean or 1))
        else:
            name, power, constant = "rmse", 2, np.sqrt(max(y_squared - mean**2, 0))
        ratio = (metrics[name] / constant) ** power if constant > 1e-9 * abs(mean) else None
        return Evaluation(metrics, details, 0, {"mean": float(mean), name: float(constant)}, ratio)

    def _metrics(self, sums: np.ndarray) -> dict[str, float]:
        y, p, _, squared, absolute, y_log_y, y_log_p = (sums[2:] / sums[1]).tolist()
        errors = {"rmse": squared**0.5, "mae": absolute}
        if not self._amounts:
            return errors
        calibration = {"calibration_ratio": p / y} if y else {}
        return {"deviance": 2 * (y_log_y - y_log_p - y + p), **calibration, **errors}


def _merged(parts: list[Slices]) -> Slices:
    ids, which = np.unique(np.concatenate([ids for ids, _ in parts]), return_inverse=True)
    terms = np.concatenate([terms for _, terms in parts])
    sums = np.zeros((len(ids), terms.shape[1]))
    np.add.at(sums, which, terms)
    return ids, sums
