"""MLflow's web UI on a workdir's SQLite file, for this machine only."""

import contextlib
import json
import logging
import os
import re
import socket
import threading
import time
import warnings
from collections.abc import Callable
from typing import Any

from crossfield.pipeline.config.tracking import TrackingSettings
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.storage import Location
from crossfield.pipeline.tracking.store import Store, prepare_client

HOST = "127.0.0.1"
MAIN_SCORES = (
    r"(test|valid_best)/(loss_ratio|auc|rmse|hr_at_\d+|ndcg_at_\d+)"
    r"|test/logloss|test/targets/.+/(auc|rmse)"
)
FACTS = ["tags.`model`", "tags.`label`", "attributes.`Dataset`"]
WIDTHS = {"attributes.`Run Name`": 270, "tags.`label`": 130}  # pixels
CURVES = ["valid", "train", "valid_best"]  # in this order; every other split's metrics are bars
SECONDS_BETWEEN_CHECKS = 10  # for runs whose jobs have died

# MLflow opens on pages about language models, lists runs folded and without metrics, and sorts
# charts by name, so that the test's bars hide the curves. This sets other defaults in the browser's
# storage, and leaves alone whatever the user has chosen there. Each column is added only once.
OPENING_SCRIPT = """({experiment, columns, widths, parents, metrics, curves}) => {
  const curvesFirst = (metrics) => {
    const names = new Set(metrics.map((name) => name.replace(/\\/[^/]*$/, "")).sort());
    const rank = (name) => (curves.indexOf(name.split("/")[0]) + 1) || curves.length + 1;
    names.delete("system");
    return {
      isAccordionReordered: true,
      compareRunCharts: [],
      compareRunSections: [...names].sort((a, b) => rank(a) - rank(b))
        .map((name) => ({uuid: name, name, display: true, isReordered: false})),
    };
  };
  localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"';
  localStorage["mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"] ??= "true";
  const key = `MLflowLocalStorage-1.1-ExperimentPage-["${experiment}"]-ReactComponentState`;
  const view = JSON.parse(localStorage[key] ?? "{}");
  const offered = JSON.parse(localStorage[`${key}-offered`] ?? "[]");
  const added = columns.filter((column) => !offered.includes(column));
  localStorage[`${key}-offered`] = JSON.stringify([...offered, ...added]);
  view.selectedColumns = [...new Set([...(view.selectedColumns ?? []), ...added])];
  if (!view.compareRunSections) Object.assign(view, curvesFirst(metrics));
  view.columnOrder ??= ["attributes.`Run Name`", ...columns];
  view.columnWidths ??= widths;
  view.runsExpanded = {...parents, ...view.runsExpanded};
  localStorage[key] = JSON.stringify(view);
  location.hash ||= `/experiments/${experiment}/runs`;

  const stored = Storage.prototype.getItem;
  Storage.prototype.getItem = function (key) {
    const run = /RunPage-(\\w+)-model-chartUIState$/.exec(key)?.[1];
    if (!run || key in this) return stored.call(this, key);
    const request = new XMLHttpRequest();
    request.open("GET", `ajax-api/2.0/mlflow/runs/get?run_id=${run}`, false);
    request.send();
    const logged = JSON.parse(request.responseText).run?.data.metrics ?? [];
    return JSON.stringify({...curvesFirst(logged.map(({key}) => key)), autoRefreshEnabled: true});
  };
}"""
NO_ASSISTANT = "<style>[data-assistant-ui] {display: none !important}</style>"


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

    # What `mlflow server` passes to its workers. That command would also start a dozen processes,
    # a gateway to language models and an assistant, none of which the pages of runs need.
    os.environ.update(
        _MLFLOW_SERVER_FILE_STORE=store.uri,
        _MLFLOW_SERVER_ARTIFACT_ROOT=str(store.artifacts),
        MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
        MLFLOW_ENABLE_AI_GATEWAY="false",
    )
    prepare_client()
    import flask
    from mlflow.server import app
    from werkzeug.serving import make_server

    from crossfield.pipeline.tracking.abandoned import end_abandoned

    def tidy() -> None:
        with contextlib.suppress(Exception):  # a damaged journal is no reason to stop serving
            end_abandoned(store, Location.of(workdir), _experiments(store))

    def keep_tidying() -> None:
        while True:
            time.sleep(SECONDS_BETWEEN_CHECKS)
            tidy()

    @app.after_request
    def open_on_runs(response: flask.Response) -> flask.Response:
        if flask.request.path == "/" and response.status_code == 200:
            defaults = _first_view(store) | {"widths": WIDTHS, "curves": CURVES}
            view = json.dumps(defaults).replace("<", "\\u003c")
            script = f"<script>({OPENING_SCRIPT})({view})</script>{NO_ASSISTANT}</head>"
            response.direct_passthrough = False
            response.set_data(response.get_data().replace(b"</head>", script.encode(), 1))
            response.headers["Cache-Control"] = "no-store"
        return response

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    logging.getLogger("mlflow").setLevel(logging.CRITICAL)  # the pages show their own errors
    warnings.filterwarnings("ignore", module="mlflow")
    tidy()
    threading.Thread(target=keep_tidying, daemon=True).start()
    with listener:
        server = make_server(HOST, port, app, threaded=True, fd=listener.fileno())
        on_ready(f"http://{HOST}:{listener.getsockname()[1]}")
        server.serve_forever()


def _experiments(store: Store) -> list[str]:
    return [found.experiment_id for found in store.client.search_experiments()]


def _first_view(store: Store) -> dict[str, Any]:
    """The latest run's experiment, with that run unfolded and its main scores as columns."""
    runs = store.client.search_runs(_experiments(store), max_results=20)
    if not runs:
        return {"experiment": "0", "columns": [], "parents": {}, "metrics": []}
    logged = {name for run in runs for name in run.data.metrics}
    scores = sorted(name for name in logged if re.fullmatch(MAIN_SCORES, name))
    parent = runs[0].data.tags.get("mlflow.parentRunId")
    return {
        "experiment": runs[0].info.experiment_id,
        "columns": [*FACTS, *(f"metrics.`{name}`" for name in scores)],
        "metrics": sorted(logged),
        "parents": {parent: True} if parent else {},
    }
