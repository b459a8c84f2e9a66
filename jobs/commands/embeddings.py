"""`crossfield embeddings`."""

from typing import Annotated

import typer

from crossfield.jobs.commands.common import AsJson, Workdir, report
from crossfield.jobs.commands.predict import Trained


def command(
    run: Trained,
    field: Annotated[str, typer.Option(metavar="NAME", help="A feature, such as the item.")],
    out: Annotated[str, typer.Option(metavar="FILE", help="A .parquet file.")],
    workdir: Workdir = "workdir",
    as_json: AsJson = False,
) -> None:
    """Write the vector of each of a feature's values."""
    from crossfield.pipeline.serving.embeddings import Embeddings
    from crossfield.pipeline.serving.scorer import Scorer
    from crossfield.pipeline.serving.scores_file import check_destination, write_scores
    from crossfield.pipeline.storage import Location

    check_destination(file := Location.of(out), [], [], ("value", "vector"))
    embeddings = Embeddings(Scorer.open(run, workdir), field)
    write_scores(file, embeddings.frame().iter_slices(1 << 17))
    rows, dim = embeddings.vectors.shape
    summary = f"Wrote {rows:,} vectors of width {dim} into {file}."
    report({"out": file.uri, "rows": rows, "dim": dim}, summary, as_json)
