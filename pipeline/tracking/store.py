"""Where MLflow keeps a workdir's runs, and how to reach it."""

import hashlib
import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from filelock import FileLock

from crossfield.pipeline.config.tracking import SQLITE, TrackingSettings
from crossfield.pipeline.secrets import USER_INFO, redact
from crossfield.pipeline.storage import Location

if TYPE_CHECKING:
    from mlflow import MlflowClient

# MLflow's own limits let a dead server block one call for minutes.
CLIENT_ENVIRONMENT = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
}


def prepare_client() -> None:
    """To be called before MLflow is imported."""
    for name, value in CLIENT_ENVIRONMENT.items():
        os.environ.setdefault(name, value)


@dataclass(frozen=True)
class Store:
    uri: str = field(repr=False)  # with any credentials
    artifacts: str | None  # None: a server chooses

    @classmethod
    def of(cls, tracking: TrackingSettings, workdir: str) -> Store:
        uri = tracking.chosen_uri or SQLITE + str(_sqlite_folder(workdir) / "mlflow.db")
        if uri.startswith(SQLITE):
            database = Path(uri.removeprefix(SQLITE)).absolute()
            return cls(f"{SQLITE}{database}", (database.parent / "artifacts").as_uri())
        if uri.startswith(("postgresql", "mysql", "mssql")):
            return cls(uri, str(Location.of(workdir) / "mlflow" / "artifacts"))
        return cls(uri, None)

    def __str__(self) -> str:
        return redact(self.uri)

    @property
    def file(self) -> Path | None:
        return Path(self.uri.removeprefix(SQLITE)) if self.uri.startswith(SQLITE) else None

    @cached_property
    def client(self) -> MlflowClient:
        prepare_client()
        from mlflow import MlflowClient

        if self.artifacts:  # a database, which MLflow would try for 100 seconds in silence
            from mlflow.store.db import utils

            utils.MAX_RETRY_COUNT = 1
        if self.file:
            self._create(self.file)
        if not self.uri.startswith("http") or not (user_info := USER_INFO.search(self.uri)):
            return MlflowClient(self.uri)
        user, _, password = user_info[0].removesuffix("@").partition(":")
        os.environ["MLFLOW_TRACKING_USERNAME"] = unquote(user)
        os.environ["MLFLOW_TRACKING_PASSWORD"] = unquote(password)
        return MlflowClient(str(self))

    def experiment_id(self, name: str) -> str:
        """Makes the experiment if need be. A deleted one stays deleted, and gives up its name."""
        from mlflow.exceptions import MlflowException

        client = self.client
        found = client.get_experiment_by_name(name)
        if found and found.lifecycle_stage == "active":
            return found.experiment_id
        if found:  # MLflow renames only active ones
            client.restore_experiment(old := found.experiment_id)
            client.rename_experiment(old, f"{name[:450]} (deleted, {old})")
            client.delete_experiment(old)
        kind = {"mlflow.experimentKind": "custom_model_development"}  # opens on runs
        try:
            return client.create_experiment(name, self.artifacts, kind)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another job was quicker
                raise
        return client.get_experiment_by_name(name).experiment_id

    def is_deleted(self, experiment_id: str) -> bool:
        return self.client.get_experiment(experiment_id).lifecycle_stage == "deleted"

    def _create(self, file: Path) -> None:
        """Jobs may start together, or be killed, and MLflow's migrations survive neither."""
        from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

        file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{file}.lock"):
            if not file.exists():
                draft = file.with_name(f".{file.name}.draft")
                draft.unlink(missing_ok=True)
                SqlAlchemyStore(f"{SQLITE}{draft}", self.artifacts).engine.dispose()
                draft.replace(file)


def _sqlite_folder(workdir: str) -> Path:
    """SQLite needs a local disk, so a remote workdir has its database in the user's home."""
    location = Location.of(workdir)
    if location.is_local:
        return Path(location.uri, "mlflow")
    digest = hashlib.sha256(redact(location.uri).encode()).hexdigest()[:12]
    return Path.home() / ".crossfield" / "mlflow" / digest
