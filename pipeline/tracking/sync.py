"""Sends journals that MLflow missed."""

from crossfield.pipeline.config.tracking import TrackingSettings
from crossfield.pipeline.config.validation import validate
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.events import Listener, Notice, ignore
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
    from crossfield.pipeline.tracking.publisher import Publisher, describe_failure

    sent = {}
    for folder in folders:
        openings = [record for record in read_journal(folder)[0] if record["kind"] == "Opened"]
        if not openings:
            continue
        tracking = validate(TrackingSettings, {"uri": uri or openings[-1]["tracking"]["uri"]})
        store = Store.of(tracking, folder.parent.parent.uri)
        listener(Notice(f"Sending {folder.name} to {store}"))
        publisher = Publisher(store, folder)
        try:
            publisher.send()
        except Exception as error:
            raise UserError(
                f"Cannot send {folder.name} to {store}: {describe_failure(error)}. "
                "Give another store, or its credentials, with --uri."
            ) from None
        sent[folder.name] = publisher.run_id
    if not sent:
        raise UserError(f"There is no {FILE_NAME} to send in {reference or workdir}.")
    return sent


def _folders(reference: str | None, workdir: str) -> list[Location]:
    if reference is None:
        kinds = (COMPARISONS, SEARCHES, "runs")  # parents first, for the others to nest under
        entries = [entry for kind in kinds for entry in (Location.of(workdir) / kind).entries()]
        return [folder for folder, info in entries if not info.is_file]
    if (Location.of(reference) / FILE_NAME).exists():
        return [Location.of(reference)]
    return [Run.find(reference, workdir).folder]
