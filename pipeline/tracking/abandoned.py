"""Ends the MLflow runs of jobs that died together with their sender, as when a machine is lost."""

from crossfield.pipeline.ownership import OWNER, owner_of
from crossfield.pipeline.storage import Location
from crossfield.pipeline.tracking.journal import read_journal
from crossfield.pipeline.tracking.publisher import KEY_TAG, Publisher
from crossfield.pipeline.tracking.store import Store


def end_abandoned(store: Store, workdir: Location, experiment_ids: list[str]) -> None:
    """Only this workdir's: a shared server also has runs whose folders lie on other machines."""
    for run in store.client.search_runs(experiment_ids, "attributes.status = 'RUNNING'"):
        folder = Location(run.data.tags.get("folder", ""))
        if folder.parent.parent != workdir or not (folder / OWNER).exists() or owner_of(folder):
            continue
        records, _ = read_journal(folder)
        if records and records[0]["key"] == run.data.tags.get(KEY_TAG):
            Publisher(store, folder).send(ended=True)
