"""`crossfield inspect`."""

from typing import Annotated

import typer

from crossfield.jobs.commands.common import AsJson, Workdir, report


def command(
    target: Annotated[
        str, typer.Argument(metavar="DATASET|RUN", help="A data set or a run: its folder or name.")
    ],
    feature: Annotated[
        str | None, typer.Option(help="List this feature's most frequent values.")
    ] = None,
    value: Annotated[
        list[str] | None, typer.Option(help="With --feature: look up this raw value.")
    ] = None,
    id_: Annotated[
        list[int] | None, typer.Option("--id", help="With --feature: look up this id.")
    ] = None,
    workdir: Workdir = "workdir",
    as_json: AsJson = False,
) -> None:
    """Describe a prepared data set or a run, or look values up in a vocabulary."""
    from crossfield.pipeline.data.manifest import Dataset
    from crossfield.pipeline.data.prepare.report import describe_dataset, find_dataset, look_up
    from crossfield.pipeline.errors import UserError
    from crossfield.pipeline.runs import Run

    if (value or id_) and not feature:
        raise UserError("Say which vocabulary to look in, with --feature NAME.")
    found: Dataset | Run | None = find_dataset(target, workdir)
    try:
        found = found or Run.find(target, workdir)
    except UserError as error:
        raise UserError(f"{target} is not a prepared data set. {error}") from error
    if feature:
        report(*look_up(found.folder / "encoding", feature, value or [], id_ or []), as_json)
    elif isinstance(found, Dataset):
        report(*describe_dataset(found), as_json)
    else:
        from crossfield.jobs.inspection.run import describe_run

        report(*describe_run(found), as_json)
