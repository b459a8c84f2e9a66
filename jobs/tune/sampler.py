"""Proposes the trials of a search: Optuna's TPE, but never the same point twice."""

import itertools
import random
from collections.abc import Iterator
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.samplers import BaseSampler, TPESampler
from optuna.study import Study
from optuna.trial import FrozenTrial

RANDOM_TRIALS = 6  # before TPE models the results
Point = dict[str, Any]
Distributions = dict[str, BaseDistribution]


class UnrepeatedSampler(BaseSampler):
    """Where TPE proposes a point that has run or is running, takes the nearest that has not."""

    def __init__(self, space: Distributions, seed: int) -> None:
        self._space, self._random = space, random.Random(seed)
        self._tpe = TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed)

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> Distributions:
        return self._space

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: Distributions
    ) -> Point:
        joint = self._tpe.infer_relative_search_space(study, trial)
        point = self._tpe.sample_relative(study, trial, joint)
        for key, allowed in search_space.items():
            if key not in point:
                point[key] = self.sample_independent(study, trial, key, allowed)
        tried = [other.params for other in study.get_trials(deepcopy=False)]
        return next((near for near in self._nearest_first(point) if near not in tried), point)

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        return self._tpe.sample_independent(study, trial, param_name, param_distribution)

    def _nearest_first(self, point: Point) -> Iterator[Point]:
        """The point, then those that differ from it in one choice, in two, and so on."""
        others = [
            [(key, choice) for choice in allowed.choices if choice != point[key]]
            for key, allowed in self._space.items()
            if isinstance(allowed, CategoricalDistribution)
        ]
        for listed in others:
            self._random.shuffle(listed)
        self._random.shuffle(others)
        for distance in range(len(others) + 1):
            for changed in itertools.combinations(others, distance):
                yield from (point | dict(changes) for changes in itertools.product(*changed))
