"""`crossfield serve`."""

from typing import Annotated

import typer

from crossfield.jobs.commands.common import Workdir
from crossfield.jobs.server.options import Options


def command(
    model: Annotated[
        str, typer.Argument(metavar="DIR", help="An export's folder, a link to one, or a run.")
    ],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="data.key=value", help="Such as data.side_files.items.path=FILE."),
    ] = None,
    host: Annotated[str, typer.Option(help="There is no authentication.")] = Options.host,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = Options.port,
    replicas: Annotated[int, typer.Option(min=1, help="Scoring processes, a core each.")] = 1,
    ranker: Annotated[
        str | None, typer.Option(metavar="DIR", help="Reorders what /recommend retrieves.")
    ] = None,
    candidates: Annotated[
        int, typer.Option(min=1, max=10_000, help="Items retrieved for the ranker.")
    ] = Options.candidates,
    max_request_mb: Annotated[float, typer.Option(min=0.001, help="Larger ones get 413.")] = 8,
    client_timeout: Annotated[
        float, typer.Option(min=0.1, help="Seconds to send a request, or to take an answer.")
    ] = Options.client_timeout,
    workdir: Workdir = "workdir",
) -> None:
    """Score raw JSON rows and recommend items over HTTP, until Ctrl-C."""
    from crossfield.jobs.server.serve import serve

    def ready(url: str) -> None:
        print(f'Serving at {url}/predict. POST {{"rows": [...]}}; Ctrl-C stops.', flush=True)

    options = Options(
        model=model,
        overrides=overrides or (),
        ranker=ranker,
        candidates=candidates,
        workdir=workdir,
        host=host,
        port=port,
        replicas=replicas,
        max_request_bytes=int(max_request_mb * 1e6),
        client_timeout=client_timeout,
    )
    serve(options, ready)
