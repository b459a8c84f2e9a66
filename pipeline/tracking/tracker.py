"""Records a run in its journal, from which another process feeds MLflow."""

import contextlib
import getpass
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from crossfield.pipeline.config.base import FORMAT_VERSION
from crossfield.pipeline.config.settings import Settings
from crossfield.pipeline.data.manifest import SPLITS, Dataset
from crossfield.pipeline.events import Event, Working
from crossfield.pipeline.ownership import TakenOver
from crossfield.pipeline.package import code_version
from crossfield.pipeline.runs import Run
from crossfield.pipeline.storage import Location
from crossfield.pipeline.tracking.journal import Journal, read_journal
from crossfield.pipeline.tracking.session import tracking_session


class Tracker:
    """A `Listener`. `key` is what nested runs give as their `parent_run_id`."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.key = journal.key
        self.mlflow_run_id: str | None = None  # known after the block, if MLflow was reached

    def __call__(self, event: Event) -> None:
        if not isinstance(event, Working):
            self._journal.write(type(event).__name__, **asdict(event))

    def report(self, summary: str, metrics: dict[str, float], files: list[str]) -> None:
        """Add a description in Markdown, final metrics, and files from the tracked folder."""
        self._journal.write("Reported", summary=summary, metrics=metrics, files=files)


def track(
    run: Run, settings: Settings, dataset: Dataset, parent_run_id: str | None = None
) -> contextlib.AbstractContextManager[Tracker]:
    """Track a training run. Entered again for the same folder, it continues the same MLflow run."""
    values = settings.model_dump(mode="json")
    return track_folder(run.folder, "train", settings, dataset, values, parent_run_id)


@contextlib.contextmanager
def track_folder(
    folder: Location,
    job: str,
    settings: Settings,
    dataset: Dataset,
    values: dict[str, Any],
    parent: str | None = None,
) -> Iterator[Tracker]:
    """Track any job that has a folder. `values` become the run's parameters."""
    journal = Journal(folder)
    journal.write(
        "Opened",
        format_version=FORMAT_VERSION,
        key=journal.key,
        parent=parent,
        name=folder.name,
        job=job,
        user=_user(),
        code=code_version(),
        tracking=settings.tracking.model_dump(),
        settings=values,
        dataset={
            "name": Location.of(settings.data.path or dataset.folder).name,
            "folder": str(dataset.folder),
            "digest": dataset.manifest.digest,
            "rows": {split: dataset.rows(split) for split in SPLITS},
        },
    )
    tracker = Tracker(journal)
    with tracking_session(settings) as session:
        session.follow(folder)
        try:
            yield tracker
        except TakenOver:
            raise  # the journal is the new owner's
        except KeyboardInterrupt, SystemExit:
            journal.write("Closed", status="stopped")
            raise
        except BaseException as error:
            journal.write("Closed", status="failed", error=f"{type(error).__name__}: {error}")
            raise
        else:
            journal.write("Closed", status="finished")
        finally:
            tracker.mlflow_run_id = session.finish(folder)


def close_abandoned(folder: Location) -> None:
    """Mark a run as stopped, if its process has ended without saying how."""
    records, _ = read_journal(folder)
    if records and records[-1]["kind"] != "Closed":
        Journal(folder).write("Closed", status="stopped")


def _user() -> str:
    try:
        return getpass.getuser()
    except KeyError, OSError:  # a container's user may have no name
        return "unknown"
