from typing import Annotated

import typer

from crossfield.jobs.commands.common import AsJson, Config, Overrides, comma_separated, report


def command(
    config: Config,
    models: Annotated[str, typer.Option(help="Names with commas between, as in deepfm,dcn,afm.")],
    overrides: Overrides = None,
    seeds: Annotated[int, typer.Option(help="Runs of each model.")] = 3,
    as_json: AsJson = False,
) -> None:
    """Train several models with several seeds, and rank them. Finished runs are reused."""
    from crossfield.jobs.compare.job import compare
    from crossfield.jobs.compare.report import leaderboard_text
    from crossfield.pipeline.tracking.progress import progress_display

    with progress_display() as listener:
        board = compare(config, overrides or [], comma_separated(models), seeds, listener)
    report(board, leaderboard_text(board), as_json)
