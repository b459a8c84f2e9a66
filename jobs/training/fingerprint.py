"""Tells whether two jobs would train the same model on the same rows."""

import hashlib
import json
from typing import Any

from crossfield.jobs.training.code_digest import code_digest
from crossfield.pipeline.config.model import spelt_out
from crossfield.pipeline.config.settings import Settings
from crossfield.pipeline.data.manifest import Dataset

WITHOUT_EFFECT = ("name", "workdir", "ray", "tracking")


def fingerprint(settings: Settings, dataset: Dataset) -> str:
    """Of the settings, the data's digest and all the code that scores depend on."""
    values = {k: v for k, v in all_settings(settings).items() if k not in WITHOUT_EFFECT}
    values["model"]["name"] = settings.model.short_name  # each Ray job has the file somewhere else
    return short_digest([values, dataset.manifest.digest, code_digest(settings.model)])


def all_settings(settings: Settings) -> dict[str, Any]:
    """As plain values, with the model's own defaults filled in."""
    return settings.model_copy(update={"model": spelt_out(settings.model)}).model_dump(mode="json")


def short_digest(values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:8]
