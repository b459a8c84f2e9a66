"""Settings under `tracking.`."""

import os

from pydantic import Field, field_serializer, field_validator

from crossfield.pipeline.config.base import Section
from crossfield.pipeline.secrets import redact

SQLITE = "sqlite:///"


class TrackingSettings(Section):
    """Where MLflow keeps the runs."""

    enabled: bool = True
    """If false, MLflow is not contacted. `crossfield sync` can still send the run later."""
    uri: str | None = Field(None, repr=False)
    """An MLflow server or database. Unset: `MLFLOW_TRACKING_URI`, or SQLite under `workdir`."""
    experiment: str = Field("crossfield", min_length=1, max_length=500)
    """The MLflow experiment."""

    @field_validator("uri")
    @classmethod
    def _server_or_database(cls, uri: str | None) -> str | None:
        if uri and uri.startswith(SQLITE):  # absolute, since a run may be resumed from elsewhere
            return SQLITE + os.path.abspath(os.path.expanduser(uri.removeprefix(SQLITE)))
        if uri and uri != "databricks" and ("://" not in uri or uri.startswith("file:")):
            raise ValueError("give a server, as in http://host:5000, or sqlite:///FILE")
        return uri

    @field_serializer("uri")
    def _without_credentials(self, uri: str | None) -> str | None:
        return uri and redact(uri)

    @property
    def chosen_uri(self) -> str | None:
        """With its credentials. None stands for the SQLite file under `workdir`."""
        return self.uri or os.environ.get("MLFLOW_TRACKING_URI") or None

    @property
    def is_shared(self) -> bool:
        """False where runs would go to a SQLite file, which only one machine can use."""
        return not (self.enabled and (self.chosen_uri or SQLITE).startswith(SQLITE))
