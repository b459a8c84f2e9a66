"""`crossfield predict`."""

from typing import Annotated

import typer

from crossfield.jobs.commands.common import AsJson, Workdir, report

Trained = Annotated[
    str, typer.Argument(metavar="RUN", help="A run's folder or name, or an export's folder.")
]
Input = Annotated[
    str, typer.Argument(metavar="INPUT", help="Raw rows: a file, folder, glob or URI.")
]
FileForm = Annotated[
    list[str] | None,
    typer.Argument(metavar="data.key=value", help="Such as data.encoding=latin-1."),
]
FIELDS_SHOWN = 3


def command(
    run: Trained,
    rows: Input,
    out: Annotated[str, typer.Option(metavar="FILE", help="A .csv, .tsv or .parquet file.")],
    form: FileForm = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMNS", help="Input columns to copy beside the scores: id,user."),
    ] = None,
    ray: Annotated[
        bool | None, typer.Option(help="Score on Ray. Unset: where the input is large enough.")
    ] = None,
    workdir: Workdir = "workdir",
    as_json: AsJson = False,
) -> None:
    """Write one score for each raw row, in order."""
    from crossfield.jobs.scoring.predict import predict
    from crossfield.pipeline.serving.layout import find_trained
    from crossfield.pipeline.storage import Location
    from crossfield.pipeline.tracking.progress import progress_display

    kept = [name.strip() for names in keep or () for name in names.split(",")]
    source = find_trained(run, workdir)
    with progress_display() as listener:
        result = predict(source, rows, Location.of(out), kept, ray, form or (), listener)
    rates = sorted(result["unseen_by_field"].items(), key=lambda item: -item[1])
    highest = ", ".join(f"{name} {rate:.1%}" for name, rate in rates[:FIELDS_SHOWN] if rate)
    summary = (
        f"Scored {result['rows']:,} rows into {result['out']}"
        f"{', in place of its earlier scores' * result['replaced']}.\n"
        f"{result['unseen_rate']:.1%} of the values were unseen or rare in training"
        f"{highest and f' (most in {highest})'}."
    )
    report(result, summary, as_json)
