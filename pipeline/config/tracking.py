"""Settings under `tracking.`."""

from pipeline.config.base import Section


class TrackingSettings(Section):
    """Where MLflow keeps the runs."""

    uri: str | None = None
    """An MLflow server or database. Unset: SQLite under `workdir`."""
    experiment: str = "crossfield"
    """The MLflow experiment."""
