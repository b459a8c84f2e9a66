"""Settings and metrics under names that MLflow accepts."""

import json
import re
import zlib
from collections.abc import Iterator
from typing import Any

from crossfield.pipeline.config.schema import Column

MAX_TEXT = 5000  # within MLflow's limits for parameters and tags
COLUMN_DEFAULTS = {key: field.default for key, field in Column.model_fields.items()}


def safe_name(text: str) -> str:
    """A name that had to change gets a mark, so that two never become one."""
    name = re.sub(r"[^\w .-]|^\.", "_", text)[:100]
    return name if name == text else f"{name}-{zlib.crc32(text.encode()) & 0xFFFF:04x}"


def metric_name(split: str, metric: str) -> str:
    if of_target := re.fullmatch(r"targets/(.+)/([^/]+)", metric, re.DOTALL):
        return f"{split}/targets/{safe_name(of_target[1])}/{of_target[2]}"
    return f"{split}/{metric}"


def parameters_of(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """One for each setting that is set, and one for each column."""
    for key, value in settings.items():
        name = prefix + safe_name(key)
        if prefix == "data.columns.":
            yield name, _column(value)[:MAX_TEXT]
        elif isinstance(value, dict):
            yield from parameters_of(value, f"{name}.")
        elif value is not None:
            yield name, _text(value)[:MAX_TEXT]


def headline_tags(settings: dict[str, Any]) -> dict[str, str]:
    """What tells runs apart in their list, beside the data set."""
    columns = settings.get("data", {}).get("columns", {})
    model = settings.get("models") or settings["model"]["name"].rpartition(":")[2]
    labels = [name for name, column in columns.items() if column["role"] == "label"]
    return {"model": model, "label": ", ".join(labels)}


def _column(column: dict[str, Any]) -> str:
    """As in `dense, bucket, scale=log`."""
    own = {key: value for key, value in column.items() if value != COLUMN_DEFAULTS.get(key)}
    own.pop("aliases", None)  # they only find the column in a file
    words = [key if value is True else f"{key}={_text(value)}" for key, value in own.items()]
    return ", ".join(word.removeprefix("role=") for word in words)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
