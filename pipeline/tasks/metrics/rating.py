"""RMSE and MAE, from sums that batches and workers can add up."""

import math

import torch
from torch import Tensor

from crossfield.pipeline.ranks import from_all_ranks
from crossfield.pipeline.tasks.metrics.evaluation import Evaluation


class RatingMetrics:
    def __init__(self, distributed: bool) -> None:
        self._distributed, self._sums = distributed, torch.zeros(3, dtype=torch.float64)

    def update(self, scores: Tensor, labels: Tensor, weights: Tensor | None, *_: object) -> None:
        errors = (scores - labels).double()
        terms = torch.stack([torch.ones_like(errors), errors.square(), errors.abs()])
        self._sums += (terms if weights is None else terms * weights).sum(dim=1)

    def compute(self) -> Evaluation:
        parts = from_all_ranks(self._sums.tolist(), self._distributed)
        weight, squared, absolute = map(sum, zip(*parts, strict=True))
        metrics = {"rmse": math.sqrt(squared / weight), "mae": absolute / weight} if weight else {}
        return Evaluation(metrics)
