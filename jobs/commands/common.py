"""Arguments and output that the commands share."""

import json
import sys
from collections.abc import Mapping
from typing import Annotated, Any

import typer

Config = Annotated[str, typer.Argument(metavar="CONFIG", help="A preset's name or a YAML file.")]
RunReference = Annotated[str, typer.Argument(metavar="RUN", help="A run's folder or name.")]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="key=value", help="Settings, as in train.epochs=3.")
]
Workdir = Annotated[str, typer.Option(help="Where to look for runs given by name.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]


def comma_separated(listed: str) -> list[str]:
    return [name.strip() for name in listed.split(",") if name.strip()]


def report(result: Mapping[str, Any], summary: str, as_json: bool) -> None:
    """A command's only output on standard output."""
    output = sys.__stdout__ if sys.stdout is sys.stderr else sys.stdout  # see `cli.main`
    print(json.dumps(result, allow_nan=False) if as_json else summary, file=output, flush=True)
