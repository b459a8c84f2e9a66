"""Writes docs/settings.md from the settings' classes: python -m docs.make_settings"""

import fnmatch
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

from crossfield.models.registry import MODELS_BY_TASK
from crossfield.pipeline.config.load import flatten, task_defaults
from crossfield.pipeline.config.settings import Settings

PAGE = Path(__file__).with_name("settings.md")
INTRODUCTION = """\
# Settings

<!-- Written by docs/make_settings.py. -->

A job's settings come in layers, and a later one wins:

1. the defaults below;
2. the [training defaults](#training-defaults) of the model's task, then the model's own, then
   those for a wide table;
3. the preset;
4. your YAML file;
5. `key=value` arguments, such as `train.epochs=3` or `"model.hidden=[256,128]"`.

```yaml
preset: criteo             # optional
data: {path: train.txt}
train: {batch_size: 4096}
models:                    # applies only to the model that is chosen
  dcn:
    model: {cross_layers: 4}
```

`null` unsets a key. An unknown key is refused, and so is one that you set and that could have no
effect. Relative paths start from the working folder. `crossfield models` lists each model's own
keys. A run keeps its final settings in `run.json`.
"""
BY_TASK = """\
## Training defaults

Every model starts from its task's column. Your own model then takes the settings of its nearest
built-in ancestor, here and in the presets, except for `model.` keys that its `Settings` lacks or
declares anew. `crossfield models NAME` and `crossfield models file.py:Class` show the result.
"""
BY_WIDTH = """\
A [wide table](training.md#wide-tables) gets one more layer before the preset: the last one whose
number of feature columns the config reaches.
"""


def task_values(task: str) -> dict[str, Any]:
    return for_all_models(task_defaults(task))


def for_all_models(layer: dict[str, Any]) -> dict[str, Any]:
    return flatten({k: v for k, v in layer.items() if k not in ("models", "from_features")})


def tasks_that_set(key: str) -> int:
    pattern = key.replace("NAME", "*")
    return sum(bool(fnmatch.filter(task_values(task), pattern)) for task in MODELS_BY_TASK)


def as_code(value: Any) -> str:
    return f"`{json.dumps(value).strip(chr(34))}`"


def table(head: list[str], rows: list[list[str]]) -> str:
    lines = [
        "| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in [head, *rows]
    ]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:], ""])


def training_defaults() -> Iterator[str]:
    by_task = {task: task_values(task) for task in MODELS_BY_TASK}
    keys = dict.fromkeys(key for values in by_task.values() for key in values)
    rows = [
        [f"`{key}`", *(as_code(own[key]) if key in own else "" for own in by_task.values())]
        for key in keys
    ]
    yield BY_TASK
    yield table(["Key", *by_task], rows)
    layers = [task_defaults(task) for task in by_task]
    differences = [row for layer in layers for row in by_model(layer)]
    yield table(["Model", "Differs from its task in"], differences)
    yield BY_WIDTH
    widths = [
        [task, least, *row]
        for task, layer in zip(by_task, layers, strict=True)
        for least, wide in layer.get("from_features", {}).items()
        for row in (["all", as_overrides(for_all_models(wide))], *by_model(wide))
    ]
    yield table(["Task", "Features from", "Model", "Settings"], widths)


def by_model(layer: dict[str, Any]) -> list[list[str]]:
    sections = layer.get("models", {}).items()
    return [[f"`{model}`", as_overrides(flatten(own))] for model, own in sections]


def as_overrides(values: dict[str, Any]) -> str:
    return " ".join(f"`{key}={as_code(value)[1:]}" for key, value in values.items())


def sections(kind: type[BaseModel], prefix: str) -> Iterator[str]:
    rows, nested = [], []
    for name, field in kind.model_fields.items():
        by_name = get_origin(field.annotation) is dict
        inner = get_args(field.annotation)[1] if by_name else field.annotation
        if isinstance(inner, type) and issubclass(inner, BaseModel):
            nested.append((inner, f"{prefix}{name}.{'NAME.' * by_name}"))
            if not field.description:
                continue
        shown = not (
            field.is_required()
            or field.default in (None, {})
            or isinstance(field.default, BaseModel)
        )
        default = as_code(field.default) if shown else ""
        if setters := tasks_that_set(prefix + name):
            otherwise = shown and (setters < len(MODELS_BY_TASK) or "NAME" in prefix)
            default = "[by task](#training-defaults)" + f", else {default}" * otherwise
        text = " ".join([*(field.description or "").split(), *choices(field.annotation)])
        rows.append([f"`{name}`", default, text])
    title = f"`{prefix.rstrip('.')}`" if prefix else "Top level"
    yield f"## {title}\n\n{table(['Key', 'Default', 'Meaning'], rows)}"
    for inner, path in nested:
        yield from sections(inner, path)


def choices(annotation: Any) -> list[str]:
    for option in (annotation, *get_args(annotation)):
        if get_origin(option) is Literal and len(get_args(option)) > 1:
            return [f"One of {', '.join(f'`{value}`' for value in get_args(option))}."]
    return []


def page() -> str:
    return "\n".join([INTRODUCTION, *sections(Settings, ""), *training_defaults()])


if __name__ == "__main__":
    PAGE.write_text(page())
