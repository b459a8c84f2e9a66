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
    from crossfield.pipeline.metric_names import TARGETS, slices_of
    from crossfield.pipeline.serving.scorer import Scorer
    from crossfield.pipeline.tracking.progress import progress_display

    with progress_display() as listener:
        result = evaluate(Scorer.open(run, workdir), rows, slice_by, form or (), listener)
    lines = [f"{result['rows']:,} rows"]
    overall = {name: figure for name, figure in result["metrics"].items() if name != TARGETS}
    for target, metrics in {"": overall, **result["metrics"].get(TARGETS, {})}.items():
        lines += [printable(target)] if target else []
        lines += [f"  {name:<20}{figure:.4f}" for name, figure in metrics.items()]
    lines += [result["note"]] if "note" in result else []
    for target, value, figures in slices_of(result):
        lines.append(printable(f"{target} {slice_by}={value}  {figures}".lstrip()))
    report(result, "\n".join(lines), as_json)
