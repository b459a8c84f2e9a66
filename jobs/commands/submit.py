"""`crossfield submit`."""

from typing import Annotated

import typer

from crossfield.jobs.commands.common import AsJson, report


def command(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="[COMMAND] CONFIG [key=value]...",
            help="The arguments of train, or of prepare, resume, compare, tune, predict or doctor "
            "after that command's name.",
        ),
    ],
    address: Annotated[
        str, typer.Option(metavar="URL", help="The Ray dashboard, as in http://127.0.0.1:8265.")
    ],
    wait: Annotated[bool, typer.Option(help="Follow the log, and exit as the job does.")] = True,
    env: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="An environment variable to pass on; may be repeated."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run a command on a Ray cluster, with this machine's code. No data are sent."""
    from crossfield.jobs.ray.submit import submit

    job = submit(words, address, env or [], as_json)
    if not wait:
        report({"job_id": job.id}, job.id, as_json)
        return
    ended = job.follow()
    report(ended, f"Job {job.id} {ended['status']}.", as_json)
    raise typer.Exit(ended["exit_code"])
