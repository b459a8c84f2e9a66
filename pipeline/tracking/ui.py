"""MLflow's web UI on a workdir's SQLite file, for this machine only."""

import json
import os
import socket
from collections.abc import Callable

from pipeline.config.tracking import TrackingSettings
from pipeline.errors import UserError
from pipeline.tracking.store import Store

HOST = "127.0.0.1"


def serve_ui(workdir: str, port: int, on_ready: Callable[[str], None]) -> None:
    """Serve until interrupted. `on_ready` is given the address to open."""
    store = Store.of(TrackingSettings(), workdir)
    if store.file is None:
        raise UserError(f"MLFLOW_TRACKING_URI sends runs to {store}. Look there, or unset it.")
    if not store.file.exists():
        raise UserError(
            f"There is no MLflow database for {workdir}. Train a model first, give another "
            f"--workdir, or rebuild it from the runs with: crossfield sync --workdir {workdir}"
        )
    try:
        listener = socket.create_server((HOST, port))
    except (OSError, OverflowError) as error:
        raise UserError(
            f"Port {port} is taken or not allowed. Give another with --port."
        ) from error

    # What `mlflow server` passes to its workers. That command would also start a dozen processes.
    os.environ.update(
        _MLFLOW_SERVER_FILE_STORE=store.uri,
        _MLFLOW_SERVER_ARTIFACT_ROOT=str(store.artifacts),
        MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
        MLFLOW_ENABLE_AI_GATEWAY="false",
    )
    first_page = _latest_runs_page(store)

    import flask
    import uvicorn
    from mlflow.server import app as pages
    from mlflow.server.fastapi_app import create_fastapi_app

    @pages.after_request
    def open_on_runs(response: flask.Response) -> flask.Response:
        """MLflow's home page is about language models, and shows no runs."""
        if flask.request.path == "/" and response.status_code == 200:
            script = f"<script>location.hash ||= {json.dumps(first_page)}</script></head>"
            response.direct_passthrough = False
            response.set_data(response.get_data().replace(b"</head>", script.encode(), 1))
            response.headers.remove("ETag")
            response.headers["Cache-Control"] = "no-store"
        return response

    server = uvicorn.Server(uvicorn.Config(create_fastapi_app(), log_level="error"))
    on_ready(f"http://{HOST}:{listener.getsockname()[1]}")
    server.run([listener])


def _latest_runs_page(store: Store) -> str:
    experiments = [found.experiment_id for found in store.client.search_experiments()]
    latest = store.client.search_runs(experiments, max_results=1)
    return f"/experiments/{latest[0].info.experiment_id}/runs" if latest else "/experiments"
