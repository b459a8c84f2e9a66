"""`crossfield synth`."""

from typing import Annotated

import typer

from crossfield.jobs.commands.common import AsJson, report


def command(
    out: Annotated[str, typer.Option(help="The new file. Compressed if it ends in .gz or .zst.")],
    rows: Annotated[int, typer.Option(min=1, max=2**32 - 1, help="How many.")] = 200_000,
    seed: Annotated[int, typer.Option(min=0, help="Another seed is another day's rows.")] = 0,
    kaggle: Annotated[
        bool, typer.Option("--kaggle", help="Up to 10M values a column, as in Kaggle's log.")
    ] = False,
    unique_column: Annotated[
        bool, typer.Option("--unique-column", help="Give C3 a new value on every row.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Write synthetic, learnable click rows in Criteo's raw form."""
    from crossfield.pipeline.data.synth import write_criteo
    from crossfield.pipeline.errors import UserError
    from crossfield.pipeline.storage import Location

    file = Location.of(out)
    if file.exists():
        raise UserError(f"{file} already exists. Delete it, or choose another --out.")
    write_criteo(file, rows, seed, kaggle, unique_column)
    result = {"out": str(file), "rows": rows, "synthetic": True}
    report(result, f"Wrote {rows:,} synthetic rows in Criteo's form to {file}", as_json)
