"""Sends to MLflow outside a job: journals that it missed, and exports."""

import contextlib
from typing import Any

from crossfield.pipeline.config.tracking import TrackingSettings
from crossfield.pipeline.config.validation import validate
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.events import Listener, Notice, ignore
from crossfield.pipeline.ownership import owner_of
from crossfield.pipeline.runs import Run
from crossfield.pipeline.storage import Location
from crossfield.pipeline.tracking.journal import FILE_NAME, read_journal
from crossfield.pipeline.tracking.store import Store, prepare_client

COMPARISONS, SEARCHES = "comparisons", "tuning"  # beside a workdir's `runs`


def sync(
    reference: str | None, workdir: str, uri: str | None = None, listener: Listener = ignore
) -> dict[str, str | None]:
    """Send one run, or all of a workdir's, to `uri` or to its own store. Gives the MLflow ids."""
    folders = _folders(reference, workdir)
    prepare_client()
    from crossfield.pipeline.tracking.exports import exports_of, send_export
    from crossfield.pipeline.tracking.publisher import Publisher, describe_failure

    sent = {}
    for folder in folders:
        if not (tracking := _tracking_of(folder, uri)):
            continue
        store = Store.of(tracking, folder.parent.parent.uri)
        listener(Notice(f"Sending {folder.name} to {store}"))
        publisher = Publisher(store, folder)
        try:
            publisher.send(ended=not owner_of(folder))
            publisher.attach(str(publisher.run_id), Run(folder).importance_files)
            for exported in exports_of(folder):
                send_export(store, str(publisher.run_id), exported)
        except Exception as error:
            raise UserError(
                f"Cannot send {folder.name} to {store}: {describe_failure(error)}. "
                "Give another store, or its credentials, with --uri."
            ) from None
        sent[folder.name] = publisher.run_id
    if not sent:
        raise UserError(f"There is no {FILE_NAME} to send in {reference or workdir}.")
    return sent


def log_export(run: Run, record: Location, register: str | None) -> dict[str, Any] | None:
    """Make the export with this record file a logged model, unless the run is not tracked."""
    prepare_client()
    from crossfield.pipeline.tracking.exports import Exported, send_export
    from crossfield.pipeline.tracking.publisher import Publisher, describe_failure

    exported, tracking = Exported.of(record, register), _tracking_of(run.folder)
    with contextlib.suppress(OSError):  # another user's run can be exported too
        exported.keep_in(run.folder)
    if not tracking:
        if register:
            raise UserError(f"Cannot register the export: {run.folder} has no {FILE_NAME}.")
        return None
    store = Store.of(tracking, run.folder.parent.parent.uri)
    moved = store.file and not store.file.exists()  # the run is not beside its database
    if not register and (moved or not tracking.enabled):
        return None
    publisher = Publisher(store, run.folder)
    try:
        if not (run_id := publisher.find_run()):
            publisher.send(ended=not owner_of(run.folder))
        return send_export(store, str(run_id or publisher.run_id), exported)
    except Exception as error:
        raise UserError(
            f"The export is whole, but MLflow at {store} did not get it "
            f"({describe_failure(error)}). To send it: crossfield sync {run.folder}"
        ) from None


def log_importance(run: Run) -> None:
    """Adds the files to the run's artifacts, if MLflow has the run."""
    prepare_client()
    from crossfield.pipeline.tracking.publisher import Publisher, describe_failure

    if not ((tracking := _tracking_of(run.folder)) and tracking.enabled):
        return
    store = Store.of(tracking, run.folder.parent.parent.uri)
    if store.file and not store.file.exists():
        return
    publisher = Publisher(store, run.folder)
    try:
        if run_id := publisher.find_run():
            publisher.attach(run_id, run.importance_files)
    except Exception as error:
        raise UserError(
            f"MLflow at {store} did not get the plot ({describe_failure(error)}). "
            f"To send it: crossfield sync {run.folder}"
        ) from None


def _tracking_of(folder: Location, uri: str | None = None) -> TrackingSettings | None:
    """As of the last attempt. None without a journal."""
    openings = [record for record in read_journal(folder)[0] if record["kind"] == "Opened"]
    if not openings:
        return None
    return validate(TrackingSettings, openings[-1]["tracking"] | ({"uri": uri} if uri else {}))


def _folders(reference: str | None, workdir: str) -> list[Location]:
    if reference is None:
        kinds = (COMPARISONS, SEARCHES, "runs")  # parents first, for the others to nest under
        entries = [entry for kind in kinds for entry in (Location.of(workdir) / kind).entries()]
        return [folder for folder, info in entries if not info.is_file]
    if (Location.of(reference) / FILE_NAME).exists():
        return [Location.of(reference)]
    return [Run.find(reference, workdir).folder]
