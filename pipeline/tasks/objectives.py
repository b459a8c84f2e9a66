"""How one target's output becomes a loss, a score and metrics."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from crossfield.models.features import RatingScale
from crossfield.pipeline.tasks.metrics.click import ClickMetrics
from crossfield.pipeline.tasks.metrics.rating import RatingMetrics


class Objective:
    monitor: str
    higher_is_better = False

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        raise NotImplementedError

    def score(self, outputs: Tensor) -> Tensor:
        raise NotImplementedError

    def measured(self, outputs: Tensor) -> Tensor:
        """What the metrics take."""
        return self.score(outputs)

    def metrics(self, thorough: bool, distributed: bool) -> ClickMetrics | RatingMetrics:
        raise NotImplementedError


@dataclass
class Logistic(Objective):
    """The score is a probability, as if no negative had been dropped in training."""

    negative_rate: float = 1.0
    monitor, higher_is_better = "auc", True

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(outputs, labels, reduction="none")

    def score(self, outputs: Tensor) -> Tensor:
        return self.measured(outputs).sigmoid()

    def measured(self, outputs: Tensor) -> Tensor:
        return outputs + math.log(self.negative_rate)

    def metrics(self, thorough: bool, distributed: bool) -> ClickMetrics:
        return ClickMetrics("logit", thorough, distributed)


class Signs(Objective):
    """Clicks as targets of ±1, under a squared loss."""

    monitor = "rmse"

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return (outputs - (2 * labels - 1)).square()

    def score(self, outputs: Tensor) -> Tensor:
        return outputs.clamp(-1, 1)

    def metrics(self, thorough: bool, distributed: bool) -> ClickMetrics:
        return ClickMetrics("squared", thorough, distributed)


@dataclass
class Rating(Objective):
    """Errors count in standard deviations, so one recipe suits any scale."""

    scale: RatingScale
    monitor = "rmse"

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return ((outputs - labels) / self.scale.spread).square()

    def score(self, outputs: Tensor) -> Tensor:
        return outputs.clamp(self.scale.lowest, self.scale.highest)

    def metrics(self, thorough: bool, distributed: bool) -> RatingMetrics:
        return RatingMetrics(distributed)


@dataclass(frozen=True)
class StepLoss:
    """`models.base.Loss`, for one worker's examples of a step."""

    objectives: Mapping[str, Objective]
    labels: Mapping[str, Tensor]

    def of(self, target: str, outputs: Tensor) -> Tensor:
        return self.objectives[target].losses(outputs, self.labels[target])

    def batch_mean(self, losses: Tensor) -> Tensor:
        sums = torch.cat([losses.detach(), losses.new_ones(len(losses), 1)], dim=1).sum(dim=0)
        if torch.distributed.is_initialized():
            torch.distributed.all_reduce(sums)
        return sums[:-1] / sums[-1].clamp(min=1)
