"""`crossfield explain`."""

from typing import Annotated

import typer

from crossfield.jobs.commands.common import AsJson, Workdir, report
from crossfield.jobs.commands.predict import FileForm, Input, Trained


def command(
    run: Trained,
    rows: Input,
    form: FileForm = None,
    max_rows: Annotated[
        int, typer.Option(help="Of a larger input, measure on a sample of this size.")
    ] = 100_000,
    workdir: Workdir = "workdir",
    as_json: AsJson = False,
) -> None:
    """Measure each feature's worth on labelled raw rows, by shuffling it."""
    from crossfield.jobs.scoring.explain import explain
    from crossfield.jobs.scoring.explain_report import importance_text
    from crossfield.pipeline.serving.scorer import Scorer
    from crossfield.pipeline.tracking.progress import progress_display

    with progress_display() as listener:
        result = explain(Scorer.open(run, workdir), rows, max_rows, form or (), listener)
    report(result, importance_text(result), as_json)
