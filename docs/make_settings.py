"""Writes docs/settings.md from the settings' classes: python -m docs.make_settings"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

from crossfield.pipeline.config.settings import Settings

PAGE = Path(__file__).with_name("settings.md")
INTRODUCTION = """\
# Settings

<!-- Written by docs/make_settings.py. -->

A job's settings come in layers, and a later one wins:

1. the defaults below;
2. the model's own training defaults, in `pipeline/config/presets/_models.yaml`;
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
        default = f"`{json.dumps(field.default).strip(chr(34))}`" if shown else ""
        text = " ".join([*(field.description or "").split(), *choices(field.annotation)])
        rows.append(" | ".join(cell.replace("|", "\\|") for cell in (f"`{name}`", default, text)))
    title = f"`{prefix.rstrip('.')}`" if prefix else "Top level"
    table = "".join(f"| {row} |\n" for row in rows)
    yield f"## {title}\n\n| Key | Default | Meaning |\n|---|---|---|\n{table}"
    for inner, path in nested:
        yield from sections(inner, path)


def choices(annotation: Any) -> list[str]:
    for option in (annotation, *get_args(annotation)):
        if get_origin(option) is Literal and len(get_args(option)) > 1:
            return [f"One of {', '.join(f'`{value}`' for value in get_args(option))}."]
    return []


def page() -> str:
    return "\n".join([INTRODUCTION, *sections(Settings, "")])


if __name__ == "__main__":
    PAGE.write_text(page())
