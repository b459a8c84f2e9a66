"""A run's exports, as its logged models in MLflow and as versions in the registry."""

import hashlib
import json
import re
import tempfile
import uuid
from typing import Any

from mlflow.entities import LoggedModel, LoggedModelOutput
from mlflow.exceptions import MlflowException

from crossfield.pipeline.storage import Location
from crossfield.pipeline.tracking.publisher import KEY_TAG
from crossfield.pipeline.tracking.store import Store
from crossfield.pipeline.versioned import Versioned, read_versioned, write_versioned

VERSIONS_TAG = "mlflow.modelVersions"
LARGEST_COPIED = 1 << 30  # bytes; of a larger export MLflow gets a copy only to register it


class Exported(Versioned):
    """A run's note of an export. It is not in the journal, which only the run's owner writes."""

    folder: str
    record: str  # the name of its file that holds the others' checksums
    digest: str  # of that file
    key: str
    register_as: str | None = None

    @classmethod
    def of(cls, record: Location, register_as: str | None) -> Exported:
        return cls(
            folder=record.parent.uri,
            record=record.name,
            digest=_digest(record),
            key=uuid.uuid4().hex,
            register_as=register_as,
        )

    def keep_in(self, run_folder: Location) -> None:
        write_versioned(self, run_folder / "exports" / f"{self.key}.json")

    def is_still_there(self) -> bool:
        record = Location(self.folder) / self.record
        return record.exists() and _digest(record) == self.digest


def _digest(file: Location) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def exports_of(run_folder: Location) -> list[Exported]:
    """Those that have been neither removed nor replaced, oldest first."""
    files = sorted((run_folder / "exports").entries(), key=lambda entry: entry[1].mtime_ns)
    notes = [read_versioned(Exported, file) for file, _ in files if file.name.endswith(".json")]
    return [note for note in notes if note.is_still_there()]


def send_export(store: Store, run_id: str, exported: Exported) -> dict[str, Any]:
    """Sending twice adds nothing. Gives the logged model's id, and its version if registered."""
    model, name = _logged_model(store, run_id, exported), exported.register_as
    version = _version(store, model, name) if name else None
    return {"model_id": model.model_id, "name": name, "version": version}


def _logged_model(store: Store, run_id: str, exported: Exported) -> LoggedModel:
    client, folder = store.client, Location(exported.folder)
    run = client.get_run(run_id)
    size = sum(info.size or 0 for _, info in folder.entries(recursive=True))
    copied = size <= LARGEST_COPIED or bool(exported.register_as)
    key = exported.key
    found = client.search_logged_models([run.info.experiment_id], f"tags.`{KEY_TAG}` = '{key}'")
    model = next((each for each in found if each.source_run_id == run_id), None)
    if model is None:
        tags = {KEY_TAG: key, "folder": folder.uri}
        tags |= {} if copied else {"mlflow.model.isExternal": "true"}
        name = re.sub(r"""[/:.%"']""", "_", folder.name)
        model = client.create_logged_model(run.info.experiment_id, name, run_id, tags)
    if model.status == "READY":
        return model
    if copied and folder.is_local:
        client.log_model_artifacts(model.model_id, folder.uri)
    elif copied:
        with tempfile.TemporaryDirectory() as local:
            folder.copy_to(Location(local))
            client.log_model_artifacts(model.model_id, local)
    if model.model_id not in [output.model_id for output in run.outputs.model_outputs]:
        client.log_outputs(run_id, [LoggedModelOutput(model.model_id, step=0)])
    return client.finalize_logged_model(model.model_id, "READY")


def _version(store: Store, model: LoggedModel, name: str) -> int:
    client, run_id = store.client, model.source_run_id
    links = json.loads(model.tags.get(VERSIONS_TAG, "[]"))
    if earlier := [link["version"] for link in links if link["name"] == name]:
        return int(earlier[0])  # one that the user has since deleted stays deleted
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    version = client.create_model_version(
        name, model.artifact_location, run_id, model_id=model.model_id
    ).version
    links.append({"name": name, "version": version})
    client.set_logged_model_tags(model.model_id, {VERSIONS_TAG: json.dumps(links)})
    return int(version)
