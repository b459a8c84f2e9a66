"""`crossfield init`."""

import shlex
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from crossfield.jobs.commands.common import AsJson, Overrides, report


def command(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A file, folder, glob or URI.")],
    label: Annotated[str, typer.Option(help="The column to predict; its number if no header.")],
    out: Annotated[Path, typer.Option(help="The new YAML file.")],
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Draft a config for your own table."""
    from crossfield.pipeline.data.draft.config import draft_config
    from crossfield.pipeline.errors import UserError
    from crossfield.pipeline.storage import Location

    config = Location.of(out)
    if config.exists():
        raise UserError(f"{out} already exists. Delete it, or choose another --out.")
    draft = draft_config(file, label, overrides or ())
    config.write_bytes(draft.text.encode())
    roles = ", ".join(f"{count} {role}" for role, count in Counter(draft.roles.values()).items())
    summary = (
        f"Drafted {out} from {draft.rows:,} rows: {roles}.\n"
        f"Check the roles, then run: crossfield train {shlex.quote(str(out))}"
    )
    report({"config": str(config), "rows": draft.rows, "columns": draft.roles}, summary, as_json)
