"""`crossfield models`."""

from typing import Annotated

import typer

from crossfield.jobs.commands.common import AsJson, report


def command(
    name: Annotated[
        str | None, typer.Argument(help="Explain this model's equation and settings.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the models, with their papers and settings."""
    from crossfield.jobs.inspection.catalogue import describe_model, list_models

    report(*(describe_model(name) if name else list_models()), as_json)
