"""Checks plain values against a settings class, with errors that name the key and the fix."""

import dataclasses
from collections.abc import Mapping
from typing import Any, get_args, get_origin, get_type_hints

from pydantic import BaseModel, TypeAdapter, ValidationError

from crossfield.pipeline.errors import UserError, suggestion


def validate[T](kind: type[T], values: Mapping[str, Any], prefix: str = "") -> T:
    """Build a pydantic model or a dataclass. `prefix` is where it stands in the config."""
    if dataclasses.is_dataclass(kind):  # pydantic would ignore their unknown keys
        for key in values.keys() - _keys(kind).keys():
            raise UserError(_unknown_key(kind, (key,), prefix))
    try:
        return TypeAdapter(kind).validate_python(values)
    except ValidationError as failure:
        error = failure.errors()[0]
    if error["type"] == "extra_forbidden":
        raise UserError(_unknown_key(kind, error["loc"], prefix))
    path, inner = _follow(kind, error["loc"])
    key = (prefix + ".".join(path)).rstrip(".") or "settings"
    if error["type"] in ("value_error", "missing"):
        raise UserError(f"{key}: {error['msg'].removeprefix('Value error, ')}")
    if error["type"] == "model_type":
        keys = ", ".join(f"{key}.{name}" for name in _keys(inner))
        raise UserError(f"{key}={error['input']}: {key} is a group of settings. Set {keys}.")
    if error["type"] in ("tuple_type", "list_type"):
        raise UserError(f"{key}={error['input']}: a list goes in brackets: [{error['input']}].")
    raise UserError(f"{key}={error['input']}: {error['msg']}.")


def _keys(kind: Any) -> dict[str, Any]:
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return {name: field.annotation for name, field in kind.model_fields.items()}
    return get_type_hints(kind) if dataclasses.is_dataclass(kind) else {}


def _dotted_keys(kind: Any) -> list[str]:
    """Every key of a section and of the sections in it."""
    keys = _keys(kind)
    return [*keys, *(f"{name}.{key}" for name in keys for key in _dotted_keys(keys[name]))]


def _follow(kind: Any, location: tuple[int | str, ...]) -> tuple[list[str], Any]:
    """The keys along an error's location, and the type that they lead to."""
    path = []
    for part in map(str, location):
        if get_origin(kind) in (dict, list, tuple):
            kind = get_args(kind)[get_origin(kind) is dict]
        elif part in _keys(kind):
            kind = _keys(kind)[part]
        else:
            break
        path.append(part)
    return path, kind


def _unknown_key(kind: Any, location: tuple[int | str, ...], prefix: str) -> str:
    path, section = _follow(kind, location[:-1])
    stem, key = prefix + "".join(f"{part}." for part in path), str(location[-1])
    elsewhere = [prefix + dotted for dotted in _dotted_keys(kind) if dotted.endswith(f".{key}")]
    elsewhere.sort(key=lambda dotted: not dotted.startswith(stem))
    hint = f"Did you mean {elsewhere[0]}?" if elsewhere else suggestion(key, _keys(section), stem)
    return f"Unknown setting {stem}{key}. {hint}"
