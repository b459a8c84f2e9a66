"""The training job: prepare, check, start or continue a run, and record its result."""

import json
import secrets
import time
from collections.abc import Callable, Sequence
from datetime import datetime
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from crossfield.jobs.prepare import prepare
from crossfield.jobs.training.worker import Job, Result
from crossfield.pipeline.config.load import flatten, merge, parse_overrides
from crossfield.pipeline.config.model import build_model, spelt_out, user_model_file
from crossfield.pipeline.config.settings import ModelChoice, Settings
from crossfield.pipeline.config.validation import validate
from crossfield.pipeline.data.manifest import SPLITS, Dataset, is_prepared
from crossfield.pipeline.embedding.installation import check_packages
from crossfield.pipeline.errors import Stopped, UserError
from crossfield.pipeline.events import Event, Listener, Notice, ignore
from crossfield.pipeline.runs import Run, RunRecord
from crossfield.pipeline.storage import Location
from crossfield.pipeline.tracking.session import tracking_session
from crossfield.pipeline.tracking.tracker import track
from crossfield.pipeline.training.warm_start import check_warm_start
from crossfield.pipeline.versioned import write_versioned

if TYPE_CHECKING:
    from crossfield.pipeline.tasks.base import Task

# The data position, the model and its optimizer state all depend on these.
FIXED_ON_RESUME = (
    "data.*", "model.*", "seed", "name", "workdir", "train.init_from",
    "train*.batch_size", "train*.negatives", "train*.loss", "train.*.name",
)  # fmt: skip


def train(
    settings: Settings,
    listener: Listener = ignore,
    parent_run_id: str | None = None,
    test: bool = True,
    prepared: Dataset | None = None,
) -> Result:
    """Prepare the data if need be, train, and test the best checkpoint."""
    started = time.perf_counter()
    check_packages()
    run = Run(Location.of(settings.workdir) / "runs" / (settings.name or _new_name(settings)))
    _refuse_taken(run)
    with tracking_session(settings):
        settings = settings.model_copy(update={"model": spelt_out(settings.model)})

        def open_run() -> Job:
            dataset = prepared or prepare(settings, listener).dataset
            check_against_data(settings, dataset)
            _create(run, settings, dataset)
            return Job(settings, dataset, run, test)

        result = _execute(settings, open_run, listener, parent_run_id, started)
    del result["resumed_from_step"]
    return result


def resume(
    run: Run, overrides: Sequence[str] = (), listener: Listener = ignore, test: bool = True
) -> Result:
    """Continue from the last whole checkpoint, on any number of workers."""
    started = time.perf_counter()
    check_packages()
    record = run.record()
    settings = resumed_settings(record.settings, overrides)

    def open_run() -> Job:
        folder = Location(record.dataset)
        kept = is_prepared(folder)
        dataset = Dataset.open(folder) if kept else prepare(settings, listener).dataset
        if dataset.manifest.digest != record.digest:
            raise UserError(
                f"The data have changed since {run.folder.name} began, so it cannot continue. "
                "To train on the new data from its weights, use train.init_from."
            )
        _check_stages(settings, run.model_choice(), dataset)
        (run.folder / "result.json").delete()
        write_versioned(record.model_copy(update={"settings": settings}), run.folder / "run.json")
        return Job(settings, dataset, run, test)

    with tracking_session(settings):
        return _execute(settings, open_run, listener, None, started)


def resumed_settings(saved: Settings, overrides: Sequence[str]) -> Settings:
    values = merge(saved.model_dump(mode="json"), parse_overrides(overrides))
    settings = validate(Settings, values)
    before, after = flatten(saved.model_dump()), flatten(settings.model_dump())
    for group in settings.train.tables:
        before[f"train.tables.{group}.name"] = saved.train.table_optimizer(group).name
    for key, value in after.items():
        fixed = any(fnmatchcase(key, pattern) for pattern in FIXED_ON_RESUME)
        if fixed and value != before.get(key):
            raise UserError(
                f"{key} cannot change when a run resumes. Start a new run, "
                "with train.init_from if it should begin from this one's weights."
            )
    return settings


def _execute(
    settings: Settings,
    open_run: Callable[[], Job],
    listener: Listener,
    parent_run_id: str | None,
    started: float,
) -> Result:
    from crossfield.jobs.training.launcher import launcher

    with launcher(settings) as launch:
        preparing = time.perf_counter()
        job = open_run()
        training = time.perf_counter()
        with track(job.run, settings, job.dataset, parent_run_id) as tracker:

            def tell_both(event: Event) -> None:
                tracker(event)
                listener(event)

            try:
                outcome = launch(job, tell_both)
            except Stopped as stopped:
                command = f"crossfield resume {job.run.folder}"
                listener(
                    Notice(f"Stopped and saved at step {stopped.step}. Continue with: {command}")
                )
                raise
            trained = time.perf_counter()
    seconds = {
        "prepare": training - preparing,
        "train": trained - training,
        "total": time.perf_counter() - started,
    }
    result = {
        "run": str(job.run.folder),
        "model": settings.model.name,
        "dataset": str(job.dataset.folder),
        "rows": {split: job.dataset.rows(split) for split in SPLITS},
        "notes": job.dataset.manifest.notes,
        **outcome,
        "seconds": {part: round(value, 2) for part, value in seconds.items()},
        "mlflow_run_id": tracker.mlflow_run_id,
    }
    (job.run.folder / "result.json").write_bytes(json.dumps(result, indent=1).encode())
    return result


def _new_name(settings: Settings) -> str:
    return f"{settings.model.short_name}-{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def _refuse_taken(run: Run) -> None:
    if run.folder.exists():
        resuming = "" if run.result() else f", or continue it with `crossfield resume {run.folder}`"
        raise UserError(f"There is already a run at {run.folder}. Choose another name{resuming}.")


def check_against_data(settings: Settings, dataset: Dataset) -> Task:
    """Gives the model's task."""
    task = _check_stages(settings, settings.model, dataset)
    if settings.train.init_from:
        check_warm_start(settings, dataset)
    return task


def _check_stages(settings: Settings, choice: ModelChoice, dataset: Dataset) -> Task:
    from crossfield.pipeline.embedding.layout import pack_tables
    from crossfield.pipeline.training.stages import refuse_idle_settings, stages_of

    model = build_model(choice, dataset.encoding.features())
    stages = stages_of(model, settings.train)
    refuse_idle_settings(settings, stages)
    for stage in stages:
        pack_tables(stage.model, stage.settings)
        task = stage.task(dataset, settings.evaluation)
    return task


def _create(run: Run, settings: Settings, dataset: Dataset) -> None:
    _refuse_taken(run)
    (dataset.folder / "encoding").copy_to(run.encoding)
    if source := user_model_file(settings.model.name):
        run.model_file.write_bytes(source.read_bytes())
    record = RunRecord(
        settings=settings, dataset=str(dataset.folder), digest=dataset.manifest.digest
    )
    write_versioned(record, run.folder / "run.json")
