"""A result that prints as its command does."""

from collections.abc import Mapping
from typing import Any

import yaml


class Report(dict[str, Any]):
    """Holds what the command gives with `--json`, and prints as its table."""

    def __init__(self, values: Mapping[str, Any], text: str) -> None:
        super().__init__(values)
        self._text = text

    def __repr__(self) -> str:
        return self._text


for dumper in (yaml.Dumper, yaml.SafeDumper):
    yaml.add_representer(Report, dumper.represent_dict, dumper)
