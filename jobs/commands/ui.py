from typing import Annotated

import typer


def command(
    workdir: Annotated[str, typer.Option(help="Whose runs to show.")] = "workdir",
    port: Annotated[int, typer.Option(help="On 127.0.0.1.")] = 5000,
) -> None:
    """Show the runs in MLflow's web UI."""
    from crossfield.pipeline.tracking.ui import serve_ui

    serve_ui(workdir, port, lambda url: print(f"MLflow is at {url} (Ctrl-C stops it)", flush=True))
