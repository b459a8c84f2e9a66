"""`crossfield similar`."""

from typing import Annotated

import typer

from crossfield.jobs.commands.common import AsJson, Workdir, report
from crossfield.jobs.commands.predict import Trained


def command(
    run: Trained,
    item: Annotated[str, typer.Option(metavar="ID", help="An item's id.")],
    top: Annotated[int, typer.Option(help="How many.")] = 10,
    field: Annotated[
        str | None, typer.Option(metavar="NAME", help="The feature that ID is of. Unset: the item.")
    ] = None,
    workdir: Workdir = "workdir",
    as_json: AsJson = False,
) -> None:
    """List the items whose vectors are nearest to one item's."""
    from crossfield.pipeline.serving.embeddings import Embeddings
    from crossfield.pipeline.serving.scorer import Scorer
    from crossfield.pipeline.text_table import records_text

    rows = Embeddings(Scorer.open(run, workdir), field).similar(item, top).to_dicts()
    report({"similar": rows}, records_text(rows) if rows else "There is no other item.", as_json)
