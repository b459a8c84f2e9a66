"""Process-wide settings that must be in place before Ray, MLflow or torch is imported."""

import contextlib
import os
from collections.abc import Iterator

NO_CALLS_HOME = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",  # a head posts once even when statistics are off
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "ORT_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "true",
}
QUIET = {"TORCH_CPP_LOG_LEVEL": "ERROR"}
HUGE_PAGES = {"POLARS_THP": "1"}  # parsing then takes a third of the page faults
# Idle threads sleep after microseconds, not milliseconds, so that jobs can share cores.
BRIEF_SPINNING = {"GOMP_SPINCOUNT": "1000"}


def prepare_environment() -> None:
    for name, value in (NO_CALLS_HOME | QUIET | HUGE_PAGES | BRIEF_SPINNING).items():
        os.environ.setdefault(name, value)


@contextlib.contextmanager
def variables_set(**values: str) -> Iterator[None]:
    """For libraries that take their settings from the environment alone."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)
