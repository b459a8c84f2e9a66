"""Process-wide settings that must be in place before Ray, MLflow or torch is imported."""

import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]  # the folder that holds Crossfield's packages
PACKAGES = ("jobs", "models", "pipeline")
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


def prefer_own_packages() -> None:
    """A Ray job's folder is first on the path, where a user's models.py would hide ours."""
    for name in PACKAGES:
        spec = PathFinder.find_spec(name)
        if spec and Path(spec.origin or "").resolve() != ROOT / name / "__init__.py":
            sys.path.insert(0, str(ROOT))
