"""Process-wide settings that must be in place before Ray, MLflow or torch is imported."""

import os

NO_CALLS_HOME = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",  # a head posts once even when statistics are off
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "DO_NOT_TRACK": "true",
}
QUIET = {"TORCH_CPP_LOG_LEVEL": "ERROR"}
HUGE_PAGES = {"POLARS_THP": "1"}  # parsing then takes a third of the page faults


def prepare_environment() -> None:
    for name, value in (NO_CALLS_HOME | QUIET | HUGE_PAGES).items():
        os.environ.setdefault(name, value)
