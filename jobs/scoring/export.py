"""Exports a run: weights, ONNX graph and MLflow model in one folder, published only when whole."""

import re
from pathlib import Path
from typing import Any

from crossfield.jobs.scoring.mlflow_files import write_mlflow_model
from crossfield.pipeline.config.model import user_model_file
from crossfield.pipeline.data.encoder import Encoder
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.events import Listener, Working, ignore
from crossfield.pipeline.runs import Run
from crossfield.pipeline.serving.evaluation import cost_of_int8
from crossfield.pipeline.serving.export import write_export
from crossfield.pipeline.serving.layout import RECORD_FILE, Export
from crossfield.pipeline.serving.publish import publishing
from crossfield.pipeline.serving.recommend import Recommender
from crossfield.pipeline.serving.scorer import Scorer
from crossfield.pipeline.serving.to_onnx import write_onnx
from crossfield.pipeline.storage import Location
from crossfield.pipeline.tasks.user_item import UserItemTask
from crossfield.pipeline.tracking.sync import log_export


def export(
    run: Run,
    out: Location,
    int8: bool = False,
    listener: Listener = ignore,
    register: str | None = None,
) -> dict[str, Any]:
    """The export becomes the run's logged model in MLflow, and a version of `register`."""
    if register is not None and not re.fullmatch(r"\w[^/:]{0,249}", register):
        raise UserError(
            "--register takes a name that starts with a letter or digit, without / or :."
        )
    with publishing(out) as folder:
        result = {"export": out.uri, **_build(run, folder, int8, listener), "mlflow": None}
    listener(Working("Sending to MLflow"))
    try:
        result["mlflow"] = log_export(run, out / RECORD_FILE, register)
    except UserError as error:
        if register:
            raise
        result["notes"].append(str(error))
    return result


def _build(run: Run, folder: Path, int8: bool, listener: Listener) -> dict[str, Any]:
    listener(Working("Exporting"))
    write_mlflow_model(folder, Encoder.open(run.encoding))
    spans, draft = write_export(run, folder, int8), Export(Location.of(folder))
    scorer, notes = Scorer(draft), []
    built_in = not user_model_file(draft.record().model)
    try:
        write_onnx(scorer, folder, spans, zero_rows=built_in)
    except Exception as error:
        if built_in:
            raise
        # A user's model may do anything, and is useful without ONNX.
        notes.append(f"There is no ONNX file, since this model cannot be exported: {_cause(error)}")
    index = None
    if isinstance(scorer.task, UserItemTask):
        listener(Working("Indexing"))
        index = Recommender(scorer).write_index()
    draft.seal()
    result: dict[str, Any] = {
        "bytes": sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()),
        "table_bytes": sum(span.length for file in spans.values() for span in file.values()),
        "fp32_table_bytes": sum(4 * block.rows * block.width for block, _ in scorer.tables),
        "onnx": not notes,
        "int8": None,
        "index": index,
        "notes": notes,
    }
    if int8:
        listener(Working("Measuring the cost of int8"))
        try:
            result["int8"] = cost_of_int8(run, scorer)
        except UserError as error:
            notes.append(f"The cost of int8 was not measured. {error}")
    return result


def _cause(error: BaseException) -> str:
    """The exporter's own errors only say which of its steps failed."""
    while error.__cause__:
        error = error.__cause__
    return " ".join(str(error).strip().partition("\n\n")[0].split())[:400]
