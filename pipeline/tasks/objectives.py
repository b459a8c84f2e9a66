"""How one target's output becomes a loss, a score and metrics."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from crossfield.models.features import RatingScale
from crossfield.pipeline.tasks.metrics.click import ClickMetrics
from crossfield.pipeline.tasks.metrics.numbers import NumberMetrics


class Objective:
    predicts = "clicks"
    monitor: str
    higher_is_better = False

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        raise NotImplementedError

    def score(self, outputs: Tensor) -> Tensor:
        raise NotImplementedError

    def measured(self, outputs: Tensor) -> Tensor:
        """What the metrics take."""
        return self.score(outputs)

    def metrics(self, thorough: bool, distributed: bool) -> ClickMetrics | NumberMetrics:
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
        return outputs.clamp(-1.0, 1.0)

    def metrics(self, thorough: bool, distributed: bool) -> ClickMetrics:
        return ClickMetrics("squared", thorough, distributed)


class Similarity(Objective):
    """A dot product, which only ranks."""

    def score(self, outputs: Tensor) -> Tensor:
        return outputs


@dataclass
class Rating(Objective):
    """Errors count in standard deviations, so one recipe suits any scale."""

    scale: RatingScale
    predicts, monitor = "ratings", "rmse"

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return ((outputs - labels) / self.scale.spread).square()

    def score(self, outputs: Tensor) -> Tensor:
        return outputs.clamp(self.scale.lowest, self.scale.highest)

    def metrics(self, thorough: bool, distributed: bool) -> NumberMetrics:
        return NumberMetrics(False, thorough, distributed)


class StandardRating(Rating):
    """The output is in standard deviations about the mean."""

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return super().losses(self.scale.mean + self.scale.spread * outputs, labels)

    def score(self, outputs: Tensor) -> Tensor:
        return super().score(self.scale.mean + self.scale.spread * outputs)


@dataclass
class Amount(Objective):
    """The output is ln(predicted / mean), under Poisson's deviance.

    That loss is lowest at the expected amount, however the amounts are distributed. Fitting their
    logarithm would predict far too little where they have a long tail.
    """

    scale: RatingScale
    predicts, monitor = "amounts", "deviance"

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        y, capped = labels / self.scale.mean, outputs.clamp(max=self._highest)
        predicted = capped.exp() * (1 + outputs - capped)  # straight beyond the cap, so finite
        # This bounds a constant's loss, so that amounts weigh about as much as other targets.
        constant = math.log1p((self.scale.spread / self.scale.mean) ** 2)
        return (predicted - y - y * outputs + y.xlogy(y)) / constant

    def score(self, outputs: Tensor) -> Tensor:
        return self.scale.mean * outputs.clamp(-30.0, self._highest).exp()

    def metrics(self, thorough: bool, distributed: bool) -> NumberMetrics:
        return NumberMetrics(True, thorough, distributed)

    @property
    def _highest(self) -> float:
        return math.log(self.scale.highest / self.scale.mean)


@dataclass(frozen=True)
class StepLoss:
    """`models.base.Loss`, for one worker's examples of a step."""

    objectives: Mapping[str, Objective]
    labels: Mapping[str, Tensor]
    weights: Mapping[str, float] = field(default_factory=dict)

    def weight(self, target: str) -> float:
        return self.weights.get(target, 1.0)

    def of(self, target: str, outputs: Tensor) -> Tensor:
        objective, labels = self.objectives[target], self.labels[target]
        if len(self.objectives) == 1:  # then every row has its label
            return objective.losses(outputs, labels)
        return objective.losses(outputs, labels.nan_to_num()) * self._row_weights[target]

    @cached_property
    def _row_weights(self) -> dict[str, Tensor]:
        """They make each target's loss a mean over the rows that have its label."""
        labels = torch.stack([self.labels[name] for name in self.objectives], dim=1)
        defined = (~labels.isnan()).to(labels.dtype)
        scaled = defined / self.batch_mean(defined).clamp(min=1e-9)
        return {name: self.weight(name) * scaled[:, i] for i, name in enumerate(self.objectives)}

    def batch_mean(self, losses: Tensor) -> Tensor:
        sums = torch.cat([losses.detach(), losses.new_ones(len(losses), 1)], dim=1).sum(dim=0)
        if torch.distributed.is_initialized():
            torch.distributed.all_reduce(sums)
        return sums[:-1] / sums[-1].clamp(min=1)
