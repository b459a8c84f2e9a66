"""`crossfield serve`."""

import sys
from typing import Annotated

import typer

from crossfield.jobs.commands.common import Workdir


def command(
    model: Annotated[str, typer.Argument(metavar="DIR", help="An export's folder, or a run.")],
    host: Annotated[str, typer.Option(help="There is no authentication.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    replicas: Annotated[int, typer.Option(min=1, help="Scoring processes, a core each.")] = 1,
    max_request_mb: Annotated[float, typer.Option(min=0.001, help="Larger ones get 413.")] = 8,
    workdir: Workdir = "workdir",
) -> None:
    """Score raw JSON rows over HTTP, until Ctrl-C."""
    from crossfield.pipeline.serving.layout import find_trained

    source = find_trained(model, workdir)
    print("Starting the server...", file=sys.stderr)

    from crossfield.jobs.server.serve import serve

    def ready(url: str) -> None:
        print(f'Serving at {url}/predict. POST {{"rows": [...]}}; Ctrl-C stops.', flush=True)

    serve(source, host, port, replicas, int(max_request_mb * 1e6), ready)
