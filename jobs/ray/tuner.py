"""Sets Ray Tune up: Optuna proposes, successive halving stops the weak."""

import logging
import math
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import optuna
import ray.tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from crossfield.jobs.environment import variables_set
from crossfield.jobs.ray.cluster import cluster_resources
from crossfield.jobs.tune.record import Search, Trial
from crossfield.jobs.tune.sampler import UnrepeatedSampler
from crossfield.jobs.tune.space import (
    distributions,
    from_optuna,
    starting_point,
    to_optuna,
    with_values,
)
from crossfield.jobs.tune.trial import run_trial
from crossfield.pipeline.config.settings import Settings
from crossfield.pipeline.storage import Location

CPUS_PER_TRIAL = 4
TUNE_ENVIRONMENT = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the new one prints a banner even when told to be silent
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # which would make Ctrl-C look like a finished search
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # a failed trial has no score
    "TUNE_FUNCTION_THREAD_TIMEOUT_S": "30",
}


def run_trials(
    search: Search,
    count: int,
    settings: Settings,
    scratch: Location,
    parent: str,
    names: Iterator[str],
    on_end: Callable[[Trial], None],
) -> None:
    """Add `count` trials to the search. Ray must be running."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)  # failures are reported by `on_end`
    placed, resources, at_once = _placement(settings)
    trainable = partial(run_trial, settings=placed, space=search.space, parent=parent)
    file_system, path = scratch.resolve()
    with variables_set(**TUNE_ENVIRONMENT):
        ray.tune.Tuner(
            ray.tune.with_resources(lambda config: trainable(config, ray.tune.report), resources),
            tune_config=ray.tune.TuneConfig(
                search_alg=_Proposer(search, settings, names),
                scheduler=_halving(search, settings),
                num_samples=count,
                max_concurrent_trials=at_once,
                reuse_actors=True,  # a new process would import TorchRec again
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=ray.tune.RunConfig(
                name=scratch.name,
                storage_path=path.rpartition("/")[0],
                storage_filesystem=file_system,
                callbacks=[_Recorder(search, on_end)],
                verbose=0,
            ),
        ).fit()


def _placement(settings: Settings) -> tuple[Settings, dict[str, float], int]:
    """A trial's settings and resources, and how many trials run at once."""
    train = settings.train
    if (train.workers or 1) > 1:  # Ray Train reserves the workers' resources itself
        return settings, {"memory": 1 << 20}, 1
    alone = cluster_resources(with_values(settings, {"train.workers": 1}))
    cpus = train.cpus_per_worker or min(CPUS_PER_TRIAL, alone.cpus_per_worker)
    resources = {"CPU": float(cpus)} | ({"GPU": 1.0} if alone.device == "cuda" else {})
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    at_once = sum(int(min(node.get(k, 0) // v for k, v in resources.items())) for node in nodes)
    if not at_once:  # an autoscaler has yet to add the nodes: as many as a job would have workers
        at_once = cluster_resources(with_values(settings, {"train.cpus_per_worker": None})).workers
    placed = with_values(settings, {"train.workers": 1, "train.cpus_per_worker": cpus})
    return placed, resources, at_once


def _halving(search: Search, settings: Settings) -> ASHAScheduler:
    """After 1, 2, 4... times the grace period, the worse half of the trials stop."""
    grace = min(3, math.ceil(settings.train.epochs / 4))
    scheduler = ASHAScheduler("validations", "score", "max", 1 << 30, grace, reduction_factor=2)
    for trial in search.ranked():
        earlier = SimpleNamespace(trial_id=trial.run)
        scheduler.on_trial_add(None, earlier)
        for validations, score in enumerate(trial.scores, 1):
            scheduler.on_trial_result(None, earlier, {"validations": validations, "score": score})
    return scheduler


class _NotSaved:
    """Tune pickles what it is given, for a restore that `search.json` makes needless."""

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def save(self, checkpoint_path: str) -> None:
        pass


class _Proposer(_NotSaved, OptunaSearch):
    """Starts from the config itself, knows the earlier trials, and names each new one."""

    def __init__(self, search: Search, settings: Settings, names: Iterator[str]) -> None:
        start = starting_point(search.space, settings)
        is_new = start and all(trial.values != start for trial in search.trials)
        seed = settings.seed + len(search.trials)  # or a continued search would repeat its draws
        super().__init__(
            distributions(search.space),
            metric="score",
            mode="max",
            points_to_evaluate=[to_optuna(search.space, start)] if start and is_new else None,
            sampler=UnrepeatedSampler(distributions(search.space), seed),
        )
        for trial in search.trials:
            score = None if trial.status == "failed" else trial.scores[-1]
            point = to_optuna(search.space, trial.values)
            self.add_evaluated_point(point, score, pruned=score is None)
        self._names = names

    def suggest(self, trial_id: str) -> dict[str, Any]:
        return super().suggest(trial_id) | {"run": next(self._names)}


class _Recorder(_NotSaved, ray.tune.Callback):
    def __init__(self, search: Search, on_end: Callable[[Trial], None]) -> None:
        self._search = search
        self._on_end = on_end

    def on_trial_complete(self, trial: Any, **_: Any) -> None:
        result = trial.last_result
        if "error" in result:
            self._record(trial, status="failed", error=result["error"])
            return
        self._search.metric = result["metric"]
        self._search.higher_is_better = result["higher_is_better"]
        self._record(trial, status="finished" if result.get("finished") else "stopped early")

    def on_trial_error(self, trial: Any, **_: Any) -> None:
        self._record(trial, status="failed", error="Its process died, perhaps for lack of memory.")

    def _record(self, trial: Any, **outcome: Any) -> None:
        values = from_optuna(self._search.space, trial.config)
        scores = trial.last_result.get("scores", [])
        ended = Trial(run=trial.config["run"], values=values, scores=scores, **outcome)
        self._search.trials.append(ended)
        self._on_end(ended)
