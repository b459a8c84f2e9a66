"""`crossfield recommend`."""

from typing import Annotated, Any

import typer

from crossfield.jobs.commands.common import AsJson, Workdir, comma_separated, report
from crossfield.jobs.commands.predict import Trained


def command(
    run: Trained,
    user: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="A user's id; repeat it for several. Unset: all users."),
    ] = None,
    history: Annotated[
        str | None,
        typer.Option(
            metavar="A,B,C", help="For someone not in training: their items, oldest first."
        ),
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

    if history is not None and user:
        raise UserError("Give --user or --history, not both.")
    if history is None and not user and not out:
        raise UserError("Give --user ID, --history A,B,C, or --out FILE for all users.")

    from crossfield.jobs.scoring.recommend import write_recommendations
    from crossfield.pipeline.serving.recommend import Recommender
    from crossfield.pipeline.serving.scorer import Scorer
    from crossfield.pipeline.storage import Location
    from crossfield.pipeline.tracking.progress import progress_display

    recommender, users = Recommender(Scorer.open(run, workdir)), user or None
    frames, total, counts, notes = (
        recommender.recommend(users, top),
        len(user or ()) or recommender.users,
        {},
        [],
    )
    if history is not None:
        frame, skipped = recommender.from_history(comma_separated(history), top)
        frames, total, counts = iter([frame]), 1, {"unknown_items": skipped}
        notes = [f"Skipped {skipped:,} unknown items of the history."] * bool(skipped)
    if out is None:
        rows = [row for frame in frames for row in frame.to_dicts()]
        report({"recommendations": rows, **counts}, "\n".join([_table(rows), *notes]), as_json)
        return
    with progress_display() as listener:
        result = write_recommendations(
            frames, recommender.columns, total, Location.of(out), listener
        )
    summary = (
        f"Wrote {result['rows']:,} recommendations for {result['users']:,} users into "
        f"{result['out']}{', in place of its earlier ones' * result['replaced']}."
    )
    report(result | counts, "\n".join([summary, *notes]), as_json)


def _table(rows: list[dict[str, Any]]) -> str:
    from crossfield.pipeline.text_table import printable, records_text

    if not rows:
        return "No unseen item is left to recommend."
    notes = [
        f"User {printable(user)} is unknown, and gets the most popular items."
        if user
        else "No item of the history is known, so these are the most popular items."
        for user in dict.fromkeys(row["user"] for row in rows if row["source"] == "popular")
    ]
    return "\n".join([records_text(rows), *notes])
