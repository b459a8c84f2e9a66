import json

import optuna
import pytest

from crossfield.jobs.tune.sampler import UnrepeatedSampler
from crossfield.jobs.tune.space import Range, distributions, from_optuna, size_of


def points_of(space, trials, score, at_once=1):
    allowed, points = distributions(space), []
    study = optuna.create_study(sampler=UnrepeatedSampler(allowed, seed=0), direction="maximize")
    for _ in range(trials // at_once):
        for trial in [study.ask(allowed) for _ in range(at_once)]:
            points.append(from_optuna(space, trial.params))
            study.tell(trial, score(points[-1]))
    return points


@pytest.mark.parametrize("at_once", [1, 4])
def test_each_point_of_a_small_space_runs_once(at_once):
    space = {"dim": [4, 8, 16], "hidden": [[8], [8, 8]], "only": [1], "dropout": [0, 0.1, 0.2, 0.5]}
    points = points_of(space, 24, lambda point: point["dim"], at_once)
    assert len(set(map(json.dumps, points))) == size_of(space) == 24


def test_later_trials_gather_around_the_best():
    space = {"rate": Range(low=0, high=1), "dim": [4, 8]}
    points = points_of(space, 40, lambda point: -abs(point["rate"] - 0.9))
    assert sum(point["rate"] > 0.7 for point in points[20:]) > 12  # by chance, 6
