"""`crossfield evaluate`."""

from typing import Annotated

import typer

from crossfield.jobs.commands.common import AsJson, Workdir, report
from crossfield.jobs.commands.predict import FileForm, Input, Trained


def command(
    run: Trained,
    rows: Input,
    form: FileForm = None,
    slice_by: Annotated[
        str | None, typer.Option(metavar="FIELD", help="Also measure each of its commonest values.")
    ] = None,
    workdir: Workdir = "workdir",
    as_json: AsJson = False,
) -> None:
    """Measure a model on labelled raw rows."""
    from crossfield.jobs.scoring.evaluate import evaluate, evaluation_text
    from crossfield.pipeline.serving.scorer import Scorer
    from crossfield.pipeline.tracking.progress import progress_display

    with progress_display() as listener:
        result = evaluate(Scorer.open(run, workdir), rows, slice_by, form or (), listener)
    report(result, evaluation_text(result, slice_by), as_json)
