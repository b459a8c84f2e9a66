from typing import Annotated

import typer

from crossfield.jobs.commands.common import AsJson, Workdir, report


def command(
    run: Annotated[
        str | None, typer.Argument(metavar="RUN", help="A run's folder or name. Default: all.")
    ] = None,
    uri: Annotated[
        str | None, typer.Option(help="Where to send. Default: each run's tracking.uri.")
    ] = None,
    workdir: Workdir = "workdir",
    as_json: AsJson = False,
) -> None:
    """Send runs that MLflow missed. What it already has is not duplicated."""
    from crossfield.pipeline.tracking.progress import progress_display
    from crossfield.pipeline.tracking.sync import sync

    with progress_display() as listener:
        sent = sync(run, workdir, uri, listener)
    lines = [f"Sent {name} as MLflow run {run_id}" for name, run_id in sent.items()]
    report({"runs": sent}, "\n".join(lines), as_json)
