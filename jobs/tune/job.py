"""Starts or continues a search, and keeps its best config."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import yaml

from crossfield.jobs.prepare import prepare
from crossfield.jobs.ray.cluster import cluster_session, in_job_folder
from crossfield.jobs.ray.session import ray_session
from crossfield.jobs.training.fingerprint import all_settings, fingerprint, short_digest
from crossfield.jobs.training.opening import check_against_data
from crossfield.jobs.tune.record import Search, Trial
from crossfield.jobs.tune.report import trials_markdown
from crossfield.jobs.tune.space import default_space, extremes_of, read_space, size_of, with_values
from crossfield.pipeline.config.load import load_settings
from crossfield.pipeline.config.model import model_settings
from crossfield.pipeline.config.settings import Settings
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.events import Listener, Notice, Working, ignore
from crossfield.pipeline.ownership import owning
from crossfield.pipeline.runs import Run
from crossfield.pipeline.storage import Location
from crossfield.pipeline.tracking.session import Session, tracking_session
from crossfield.pipeline.tracking.sync import SEARCHES
from crossfield.pipeline.tracking.tracker import close_abandoned, track_folder
from crossfield.pipeline.versioned import read_versioned, write_versioned


def tune(
    config: str | Mapping[str, Any],
    overrides: Sequence[str] = (),
    trials: int = 20,
    space_file: str | None = None,
    listener: Listener = ignore,
) -> dict[str, Any]:
    """Until there are `trials` in all, or the space is used up. The same call continues it."""
    if trials < 1:
        raise UserError("--trials must be at least 1.")
    settings = load_settings(config, overrides)
    with tracking_session(settings) as session, cluster_session(settings):
        model_settings(settings.model)
        space = read_space(space_file) if space_file else {}
        extremes = [load_settings(config, [*overrides, extreme]) for extreme in extremes_of(space)]
        dataset = prepare(with_values(settings, {"train.final_pass": False}), listener).dataset
        if not dataset.rows("valid"):
            raise UserError("Tuning needs validation rows: give data.valid or data.valid_fraction.")
        for candidate in (settings, *extremes):
            check_against_data(candidate, dataset)
        space = space or default_space(settings, dataset, overrides)
        if not space:
            raise UserError("The overrides fix all that would be searched. Give a --space file.")
        trials = int(min(trials, size_of(space)))
        wanted = Search(fingerprint=fingerprint(settings, dataset), space=space)
        values = all_settings(settings) | {"space": wanted.model_dump()["space"]}
        with (
            _owned(settings, wanted) as (folder, search),
            track_folder(folder, "tune", settings, dataset, values) as tracker,
        ):
            if len(search.trials) < trials:
                _continue(search, trials, settings, folder, tracker.key, session, listener)
            if not search.ranked():
                raise UserError(f"Every trial failed. The last said: {search.trials[-1].error}")
            _save(search, settings, folder)
            result = _result(search, folder)
            best = {f"valid_best/{search.metric}": result["best"]["score"]}
            tracker.report(trials_markdown(result), best, ["best.yaml", "search.json"])
    return result | {"mlflow_run_id": tracker.mlflow_run_id}


@contextlib.contextmanager
def _owned(settings: Settings, wanted: Search) -> Iterator[tuple[Location, Search]]:
    digest = short_digest(wanted.model_dump(include={"fingerprint", "space"}))
    name = settings.name or f"tune-{settings.model.short_name}-{digest}"
    folder = Location.of(settings.workdir) / SEARCHES / name
    with owning(folder):
        if not (folder / "search.json").exists():
            write_versioned(wanted, folder / "search.json")
        search = read_versioned(Search, folder / "search.json")
        if (search.fingerprint, search.space) != (wanted.fingerprint, wanted.space):
            raise UserError(
                f"The search {name} has other settings, data or another space. "
                "Repeat its command to continue it, or give another name."
            )
        yield folder, search


def _continue(
    search: Search,
    trials: int,
    settings: Settings,
    folder: Location,
    parent: str,
    session: Session,
    listener: Listener,
) -> None:
    runs, started = folder.parent.parent / "runs", []

    def names() -> Iterator[str]:
        for number in itertools.count(1):
            run = runs / f"{folder.name}-trial{number}"
            if not run.exists() and all(trial.run != run.name for trial in search.trials):
                started.append(run)
                session.follow(run)
                yield run.name

    def on_end(trial: Trial) -> None:
        _save(search, settings, folder)
        outcome = trial.error or f"Validation {search.metric} {search.score(trial):.4f}"
        mark = "  (best so far)" * (search.ranked()[:1] == [trial])
        place = f"{len(search.trials)} of {trials}: {trial.run.rpartition('-')[2]}"
        listener(Notice(f"{place} {trial.status}. {outcome}{mark}"))
        listener(Working("Tuning", len(search.trials), trials, "trials"))

    listener(Notice(f"Searching {', '.join(search.space)}"))
    listener(Working("Tuning", len(search.trials), trials, "trials"))
    try:
        with ray_session(settings.ray):
            from crossfield.jobs.ray.tuner import run_trials  # once Ray is set up

            missing = trials - len(search.trials)
            run_trials(search, missing, settings, folder / "ray", parent, names(), on_end)
    finally:
        (folder / "ray").delete()
        for run in started:
            close_abandoned(run)
            session.finish(run)


def _save(search: Search, settings: Settings, folder: Location) -> None:
    write_versioned(search, folder / "search.json")
    for best in search.ranked()[:1]:
        changes = dict(best.values)
        if in_job_folder(settings.model.name):
            kept = Run(folder.parent.parent / "runs" / best.run).model_file
            changes["model.name"] = f"{kept}:{settings.model.short_name}"
        values = _as_config(with_values(settings, changes))
        title = f"# Validation {search.metric} {search.score(best):.4f}, in the run {best.run}.\n"
        text = yaml.safe_dump(values, sort_keys=False, allow_unicode=True, default_flow_style=None)
        (folder / "best.yaml").write_bytes((title + text).encode())


def _as_config(settings: Settings) -> dict[str, Any]:
    """Complete, so that no preset can change it.

    `train` goes under `models`, where settings that a preset made for other models are no error.
    """
    values = all_settings(settings)
    values["data"] = settings.data.model_dump(mode="json", exclude_defaults=True)
    tuned = {
        "model": values.pop("model"),
        "models": {settings.model.name: {"train": values.pop("train")}},
    }
    del values["name"]
    return tuned | values


def _result(search: Search, folder: Location) -> dict[str, Any]:
    failed = [trial for trial in search.trials if trial.status == "failed"]
    trials = [
        trial.model_dump(exclude={"scores"}) | {"score": search.score(trial)}
        for trial in search.ranked() + failed
    ]
    return {
        "folder": str(folder),
        "config": str(folder / "best.yaml"),
        "metric": search.metric,
        "higher_is_better": search.higher_is_better,
        "space_used_up": len(trials) >= size_of(search.space),
        "best": trials[0],
        "trials": trials,
    }
