"""`crossfield evaluate`."""

from typing import Annotated

import typer

from crossfield.jobs.commands.common import AsJson, Workdir, printable, report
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
    from crossfield.jobs.scoring.evaluate import evaluate
    from crossfield.pipeline.serving.scorer import Scorer
    from crossfield.pipeline.tracking.progress import format_metrics, progress_display

    with progress_display() as listener:
        result = evaluate(Scorer.open(run, workdir), rows, slice_by, form or (), listener)
    lines = [f"{result['rows']:,} rows"]
    lines += [f"  {name:<20}{figure:.4f}" for name, figure in result["metrics"].items()]
    lines += [result["note"]] if "note" in result else []
    for part in result.get("slices", ()):
        shown = {name: part[name] for name in list(result["metrics"])[:2] if name in part}
        value = printable(part["value"])
        lines.append(f"{slice_by}={value}  {part['rows']:,} rows  {format_metrics(shown)}")
    report(result, "\n".join(lines), as_json)
