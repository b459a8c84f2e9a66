"""The training job: prepare, check, start or continue a run, and record its result."""

import contextlib
import json
import secrets
import time
from collections.abc import Callable, Sequence
from datetime import datetime

from crossfield.jobs.prepare import prepare
from crossfield.jobs.training.opening import (
    check_against_data,
    check_stages,
    create,
    refuse_taken,
    resumed_settings,
)
from crossfield.jobs.training.suiting import suited_to_data
from crossfield.jobs.training.worker import Job, Result
from crossfield.pipeline.config.model import spelt_out
from crossfield.pipeline.config.settings import Settings
from crossfield.pipeline.data.leaks import leak_notes
from crossfield.pipeline.data.manifest import SPLITS, Dataset, is_prepared
from crossfield.pipeline.embedding.installation import check_packages
from crossfield.pipeline.errors import Stopped, UserError
from crossfield.pipeline.events import Event, Listener, Notice, StageStarted, ignore
from crossfield.pipeline.ownership import Claim, owning
from crossfield.pipeline.runs import Run
from crossfield.pipeline.storage import Location
from crossfield.pipeline.tracking.session import tracking_session
from crossfield.pipeline.tracking.tracker import track
from crossfield.pipeline.versioned import write_versioned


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
    refuse_taken(run)
    with tracking_session(settings), contextlib.ExitStack() as stack:
        settings = settings.model_copy(update={"model": spelt_out(settings.model)})

        def open_run() -> tuple[Job, Claim]:
            dataset = prepared or prepare(settings, listener).dataset
            check_against_data(settings, dataset)
            own = suited_to_data(settings, dataset, listener)
            claim = stack.enter_context(owning(run.folder))
            create(run, own, dataset)
            return Job(own, dataset, run, test), claim

        result = _execute(settings, open_run, listener, parent_run_id, started)
    del result["resumed_from_step"]
    return result


def resume(
    run: Run, overrides: Sequence[str] = (), listener: Listener = ignore, test: bool = True
) -> Result:
    """Continue from the last whole checkpoint, on any number of workers."""
    started = time.perf_counter()
    check_packages()
    with owning(run.folder) as claim:
        record = run.record()
        settings = resumed_settings(record.settings, overrides)

        def open_run() -> tuple[Job, Claim]:
            folder = Location(record.dataset)
            kept = is_prepared(folder)
            dataset = Dataset.open(folder) if kept else prepare(settings, listener).dataset
            if dataset.manifest.digest != record.digest:
                raise UserError(
                    f"The data have changed since {run.folder.name} began, so it cannot continue. "
                    "To train on the new data from its weights, use train.init_from."
                )
            check_stages(settings, run.model_choice(), dataset)
            return Job(settings, dataset, run, test), claim

        def reopen_then_tell(event: Event) -> None:
            """Until a checkpoint has loaded, a failure leaves the run as it was."""
            if isinstance(event, StageStarted):
                run.result_file.delete()
                write_versioned(record.model_copy(update={"settings": settings}), run.record_file)
            listener(event)

        with tracking_session(settings):
            return _execute(settings, open_run, reopen_then_tell, None, started)


def _execute(
    settings: Settings,
    open_run: Callable[[], tuple[Job, Claim]],
    listener: Listener,
    parent_run_id: str | None,
    started: float,
) -> Result:
    from crossfield.jobs.training.launcher import launcher

    with launcher(settings) as launch:
        preparing = time.perf_counter()
        job, claim = open_run()
        training = time.perf_counter()
        with track(job.run, job.settings, job.dataset, parent_run_id) as tracker:

            def tell_both(event: Event) -> None:
                claim.check()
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
            claim.check()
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
        **outcome,
        "notes": [*job.dataset.manifest.notes, *outcome["notes"], *leak_notes(job.dataset)],
        "seconds": {part: round(value, 2) for part, value in seconds.items()},
        "mlflow_run_id": tracker.mlflow_run_id,
    }
    job.run.result_file.write_bytes(json.dumps(result, indent=1).encode())
    return result


def _new_name(settings: Settings) -> str:
    return f"{settings.model.short_name}-{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
