from typing import Annotated

import typer

from crossfield.jobs.commands.common import AsJson, Config, Overrides, report


def command(
    config: Config,
    overrides: Overrides = None,
    trials: Annotated[int, typer.Option(help="In all, those of earlier calls included.")] = 20,
    space: Annotated[
        str | None, typer.Option(metavar="FILE", help="What to search. Default: the model's own.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Search for good settings on the validation rows. Run it again to continue."""
    from crossfield.jobs.tune.job import tune
    from crossfield.jobs.tune.report import trials_text
    from crossfield.pipeline.tracking.progress import progress_display

    with progress_display() as listener:
        result = tune(config, overrides or [], trials, space, listener)
    report(result, trials_text(result), as_json)
