"""`crossfield init`."""

from pathlib import Path
from typing import Annotated

import typer

from crossfield.jobs.commands.common import AsJson, Overrides, report

_LABEL = "A column to predict; its number if no header. Repeatable. Unset: a user-item log."


def command(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A file, folder, glob or URI.")],
    out: Annotated[Path, typer.Option(help="The new YAML file.")],
    label: Annotated[list[str] | None, typer.Option(help=_LABEL)] = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Draft a config for your own table."""
    from crossfield.jobs.init import init

    report(*init(file, label, out, overrides or ()), as_json)
