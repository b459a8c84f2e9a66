"""What each model is, and which settings it takes."""

import dataclasses
import inspect
import json
import textwrap
from typing import Any

from pydantic import ConfigDict, TypeAdapter

from crossfield.models.registry import MODELS
from crossfield.pipeline.config.load import flatten, load_values, task_defaults
from crossfield.pipeline.config.model import model_class, model_settings
from crossfield.pipeline.config.settings import ModelChoice
from crossfield.pipeline.text_table import aligned


def list_models() -> tuple[dict[str, Any], str]:
    entries = {name: _entry(name) for name in MODELS}
    headings = aligned([[name, entry["task"], entry["paper"]] for name, entry in entries.items()])
    lines = []
    for heading, entry in zip(headings.splitlines(), entries.values(), strict=True):
        settings = " ".join(_override(key, s["default"]) for key, s in entry["settings"].items())
        lines += [
            heading,
            *textwrap.wrap(settings, 96, initial_indent="    ", subsequent_indent="    "),
        ]
    lines += ["", "Set these as model.KEY=VALUE. `crossfield models NAME` explains them."]
    return {"models": entries}, "\n".join(lines)


def describe_model(name: str) -> tuple[dict[str, Any], str]:
    entry = _entry(name)
    settings = [
        [_override(f"model.{key}", setting["default"]), setting["description"]]
        for key, setting in entry["settings"].items()
    ]
    training = [_override(key, value) for key, value in entry["training"].items()]
    unless = "Unless a preset or your config says otherwise"
    if widths := list(task_defaults(entry["task"]).get("from_features", {})):
        unless += f", or the data has {widths[0]} features or more"
    parts = [
        f"{name}  {entry['paper']}",
        entry["description"],
        aligned(settings) or "It has no settings of its own.",
        "\n".join([f"{unless}, it trains with:", *training]),
    ]
    return entry, "\n\n".join(parts if training else parts[:-1])


def _entry(name: str) -> dict[str, Any]:
    model = model_class(name)
    values = load_values({"model": {"name": name}})
    defaults = dataclasses.asdict(model_settings(ModelChoice(**values["model"])))
    described = _descriptions(model.Settings)
    return {
        "task": model.task,
        "paper": model.paper,
        "description": inspect.cleandoc(model.__doc__ or ""),
        "settings": {
            key: {"default": default, "description": described.get(key, "")}
            for key, default in defaults.items()
        },
        "training": flatten(values.get("train", {}), "train."),
    }


def _descriptions(settings: type) -> dict[str, str]:
    """The docstring under each key. Of a subclass's and a base's, the subclass's."""
    described = {}
    config = ConfigDict(use_attribute_docstrings=True)
    for kind in filter(dataclasses.is_dataclass, reversed(settings.__mro__)):
        (schema,) = TypeAdapter(list[kind], config=config).json_schema()["$defs"].values()  # type: ignore[valid-type]
        for key, field in schema["properties"].items():
            if "description" in field:
                described[key] = field["description"]
    return described


def _override(key: str, value: Any) -> str:
    return f"{key}={value if isinstance(value, str) else json.dumps(value, separators=(',', ':'))}"
