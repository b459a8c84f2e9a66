"""`crossfield recommend`."""

from typing import Annotated, Any

import typer

from crossfield.jobs.commands.common import AsJson, Workdir, printable, report
from crossfield.jobs.commands.predict import Trained


def command(
    run: Trained,
    user: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="A user's id; repeat it for several. Unset: all users."),
    ] = None,
    top: Annotated[int, typer.Option(help="Items for each user.")] = 10,
    out: Annotated[
        str | None, typer.Option(metavar="FILE", help="A .csv, .tsv or .parquet file.")
    ] = None,
    workdir: Workdir = "workdir",
    as_json: AsJson = False,
) -> None:
    """Give users the best items that they have not seen."""
    from crossfield.pipeline.errors import UserError

    if not user and not out:
        raise UserError("Give --user ID, or --out FILE for all users.")

    from crossfield.jobs.scoring.recommend import write_recommendations
    from crossfield.pipeline.serving.recommend import Recommender
    from crossfield.pipeline.serving.scorer import Scorer
    from crossfield.pipeline.storage import Location
    from crossfield.pipeline.tracking.progress import progress_display

    recommender, users = Recommender(Scorer.open(run, workdir)), user or None
    if out is None:
        rows = [row for frame in recommender.recommend(users, top) for row in frame.to_dicts()]
        report({"recommendations": rows}, _table(rows), as_json)
        return
    with progress_display() as listener:
        result = write_recommendations(recommender, users, top, Location.of(out), listener)
    summary = (
        f"Wrote {result['rows']:,} recommendations for {result['users']:,} users into "
        f"{result['out']}{', in place of its earlier ones' * result['replaced']}."
    )
    report(result, summary, as_json)


def _table(rows: list[dict[str, Any]]) -> str:
    from crossfield.pipeline.text_table import aligned

    if not rows:
        return "No unseen item is left to recommend."
    cells = [list(map(_cell, row.values())) for row in rows]
    unknown = dict.fromkeys(_cell(row["user"]) for row in rows if row["source"] == "popular")
    notes = [f"User {user} is unknown, and gets the most popular items." for user in unknown]
    return "\n".join([aligned([list(rows[0]), *cells]), *notes])


def _cell(value: object) -> str:
    return f"{value:.4f}" if isinstance(value, float) else printable(str(value or ""))
