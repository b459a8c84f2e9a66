"""Trains what is missing, and writes the leaderboard."""

import contextlib
import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from crossfield.jobs.compare.leaderboard import leaderboard
from crossfield.jobs.compare.report import leaderboard_markdown, leaderboard_png
from crossfield.jobs.prepare import prepare
from crossfield.jobs.ray.cluster import cluster_session
from crossfield.jobs.training.fingerprint import fingerprint, short_digest
from crossfield.jobs.training.job import resume, train
from crossfield.jobs.training.opening import check_against_data
from crossfield.pipeline.config.base import FORMAT_VERSION
from crossfield.pipeline.config.load import Override, flatten, load_settings
from crossfield.pipeline.config.model import model_settings
from crossfield.pipeline.config.settings import Settings
from crossfield.pipeline.data.manifest import Dataset
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.events import Listener, Notice, ignore
from crossfield.pipeline.ownership import owning
from crossfield.pipeline.runs import Run
from crossfield.pipeline.storage import Location
from crossfield.pipeline.tracking.session import tracking_session
from crossfield.pipeline.tracking.sync import COMPARISONS
from crossfield.pipeline.tracking.tracker import track_folder


def compare(
    config: str | Mapping[str, Any],
    overrides: Sequence[Override],
    models: Sequence[str],
    seeds: int = 3,
    listener: Listener = ignore,
) -> dict[str, Any]:
    """Each model gets the config's own settings for it, and the seeds from `seed` upwards."""
    if not models or seeds < 1:
        raise UserError("Give at least one model and one seed, as in --models fm,dcn --seeds 3.")
    entries = [
        load_settings(
            config, [*overrides, f"model.name={json.dumps(model)}", "train.final_pass=false"]
        )
        for model in dict.fromkeys(models)
    ]
    if len({entry.evaluation.candidates for entry in entries}) > 1:  # one protocol for all
        same = entries[0].evaluation.model_copy(update={"candidates": "all"})
        entries = [entry.model_copy(update={"evaluation": same}) for entry in entries]
    first = entries[0]
    with tracking_session(first), cluster_session(first):
        datasets = _prepare(entries, listener)
        plan = [
            _named(entry.model_copy(update={"seed": seed}), dataset)
            for seed in range(first.seed, first.seed + seeds)
            for entry, dataset in zip(entries, datasets, strict=True)
        ]

        labels = [entry.model.short_name for entry in entries]
        title = first.name or "-".join(["compare", *labels[:3]])
        name = f"{title}-{short_digest(sorted(str(run.name) for run in plan))}"
        folder = Location.of(first.workdir) / COMPARISONS / name
        values = {"models": ",".join(labels), "seeds": seeds}
        values["data"] = first.data.model_dump(mode="json")
        with owning(folder), track_folder(folder, "compare", first, datasets[0], values) as tracker:
            results: dict[str, list[dict[str, Any]]] = {}
            for number, (settings, dataset) in enumerate(
                zip(plan, datasets * seeds, strict=True), 1
            ):
                place = f"Run {number} of {len(plan)}: {settings.name}"
                result = _result(settings, dataset, place, tracker.key, listener)
                label = settings.model.short_name
                model = label if labels.count(label) == 1 else settings.model.name
                results.setdefault(model, []).append(result)
            board = {"folder": str(folder), **leaderboard(results)}
            (folder / "leaderboard.png").write_bytes(leaderboard_png(board))
            stored = {"format_version": FORMAT_VERSION, **board}
            (folder / "leaderboard.json").write_bytes(json.dumps(stored, indent=1).encode())
            files = ["leaderboard.png", "leaderboard.json"]
            tracker.report(leaderboard_markdown(board), _winning_scores(board), files)
    return board | {"mlflow_run_id": tracker.mlflow_run_id}


def _winning_scores(board: dict[str, Any]) -> dict[str, float]:
    best, prefixes = board["leaderboard"][0], {"valid": "valid_best", "test": "test"}
    return {f"{prefixes[s]}/{board['metric']}": best[s]["mean"] for s in prefixes if best[s]}


def _prepare(entries: list[Settings], listener: Listener) -> list[Dataset]:
    """Once, unless a model has data settings of its own. Each model must fit its data."""
    for entry in entries:
        with _blaming(entry):
            model_settings(entry.model)
    distinct = {entry.data.model_dump_json(): entry for entry in entries}
    prepared = {data: prepare(entry, listener).dataset for data, entry in distinct.items()}
    datasets = [prepared[entry.data.model_dump_json()] for entry in entries]
    kinds = {}
    for entry, dataset in zip(entries, datasets, strict=True):
        with _blaming(entry):
            kinds[check_against_data(entry, dataset).predicts] = entry.model.name
    if len(kinds) > 1:
        mixed = " and ".join(f"{model} predicts {kind}" for kind, model in kinds.items())
        raise UserError(f"These models share no metric: {mixed}. Compare them apart.")
    return datasets


@contextlib.contextmanager
def _blaming(entry: Settings) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(
            f"For {entry.model.name}: {error} To give a setting to one model only, "
            "write it as in models.dcn.model.dim=8."
        ) from error


def _named(settings: Settings, dataset: Dataset) -> Settings:
    """With the name of the run that has these settings and data, or else a free one."""
    digest = fingerprint(settings, dataset)
    stem = f"{settings.model.short_name}-seed{settings.seed}-{digest}"
    named = settings.model_copy(update={"name": stem})
    for number in itertools.count(2):
        run = _run_of(named)
        if not run.record_file.exists():
            break
        # `resume` may have changed its settings since it was named.
        own = run.record().settings.model_copy(update={"model": run.model_choice()})
        if fingerprint(own, dataset) == digest:
            break
        named = settings.model_copy(update={"name": f"{stem}-{number}"})
    return named


def _run_of(settings: Settings) -> Run:
    return Run(Location.of(settings.workdir) / "runs" / str(settings.name))


def _result(
    settings: Settings, dataset: Dataset, place: str, parent: str, listener: Listener
) -> dict[str, Any]:
    run = _run_of(settings)
    if result := run.result():
        listener(Notice(f"{place} has already finished"))
        return result
    listener(Notice(place))
    if not run.record_file.exists():
        return train(settings, listener, parent_run_id=parent, prepared=dataset)
    current = flatten({"tracking": dict(settings.tracking), "ray": dict(settings.ray)})
    return resume(run, [f"{key}={json.dumps(value)}" for key, value in current.items()], listener)
