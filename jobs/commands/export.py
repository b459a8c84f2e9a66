"""`crossfield export`."""

from datetime import datetime
from typing import Annotated

import typer

from crossfield.jobs.commands.common import AsJson, RunReference, Workdir, report


def command(
    run: RunReference,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="A new or empty folder, or a URI.")
    ] = None,
    register: Annotated[
        str | None, typer.Option(metavar="NAME", help="Also add it to MLflow's model registry.")
    ] = None,
    int8: Annotated[
        bool, typer.Option("--int8", help="Store the tables as int8, and measure what that costs.")
    ] = False,
    workdir: Workdir = "workdir",
    as_json: AsJson = False,
) -> None:
    """Make a portable model: weights and encoding, as an MLflow model and in ONNX."""
    from rich.filesize import decimal

    from crossfield.jobs.scoring.export import export
    from crossfield.pipeline.errors import UserError
    from crossfield.pipeline.runs import Run
    from crossfield.pipeline.storage import Location
    from crossfield.pipeline.tracking.progress import progress_display

    if out is None and register is None:
        raise UserError("Give --out DIR, --register NAME or both.")
    found = Run.find(run, workdir)
    folder = Location.of(out) if out else found.folder / f"export-{datetime.now():%Y%m%d-%H%M%S}"
    with progress_display() as listener:
        result = export(found, folder, int8, listener, register)
    tables = decimal(result["table_bytes"])
    if int8:
        tables += f" in int8, down from {decimal(result['fp32_table_bytes'])}"
    lines = [f"Exported {decimal(result['bytes'])} to {result['export']}. Tables: {tables}."]
    if cost := result["int8"]:
        lines.append(
            f"On {cost['rows']:,} {cost['split']} rows, {cost['metric']} goes from "
            f"{cost['fp32']:.5f} to {cost['int8']:.5f} ({cost['lost']:.5f} lost)."
        )
    if index := result["index"]:
        lines.append(
            f"Its index of {index['items']:,} items finds {index['recall']:.1%} of exact search's "
            f"top {index['top']}."
        )
    if register:
        lines.append(f"Registered as models:/{register}/{result['mlflow']['version']}")
    report(result, "\n".join(lines + result["notes"]), as_json)
