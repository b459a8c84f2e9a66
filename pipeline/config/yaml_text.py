"""YAML whose values stay as typed: `007`, `no` and `1e5` are text until a setting wants more."""

import re
from typing import Any

import yaml


class _Loader(yaml.CSafeLoader):
    yaml_implicit_resolvers: dict[Any, Any] = {}


# Only spellings that survive being turned back into text.
_TYPES = {
    "null": r"null|~|",
    "bool": r"true|false",
    "int": r"0|-?[1-9]\d*",
    "float": r"-?(0|[1-9]\d*)\.(0|\d*[1-9])",
    "merge": r"<<",
}
for _name, _pattern in _TYPES.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_name}", re.compile(f"({_pattern})$"), None)


def parse_yaml(text: str) -> Any:
    return yaml.load(text, _Loader)


def parse_value(text: str) -> Any:
    """An override's value: YAML if it is a list, a mapping, quoted, or one of the types above."""
    typed = re.fullmatch("|".join(_TYPES.values()), text) and text != "<<"
    return parse_yaml(text) if typed or text[0] in "[{'\"" else text
