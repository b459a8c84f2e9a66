"""Exports a run: weights, ONNX graph and MLflow model in one folder, published only when whole."""

import logging
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

from crossfield.pipeline.errors import UserError
from crossfield.pipeline.events import Listener, Working, ignore
from crossfield.pipeline.package import copy_package
from crossfield.pipeline.runs import Run
from crossfield.pipeline.serving.evaluation import cost_of_int8
from crossfield.pipeline.serving.export import write_export
from crossfield.pipeline.serving.layout import RECORD_FILE, Export
from crossfield.pipeline.serving.scorer import Scorer
from crossfield.pipeline.serving.to_onnx import write_onnx
from crossfield.pipeline.storage import Location

MLFLOW_CODE = "mlflow_model.py"
SCORING_NEEDS = ("torch", "numpy", "numba", "polars", "pyarrow", "pydantic", "safetensors", "scipy")


def export(
    run: Run, out: Location, int8: bool = False, listener: Listener = ignore
) -> dict[str, Any]:
    if out.info().is_file or out.entries():
        raise UserError(f"{out} already exists. Export to a new or empty folder.")
    near = out if out.exists() else out.parent  # on the same disk, since `out` may be a mount
    if out.is_local:
        near.mkdir()
    place = near.uri if out.is_local else None
    with tempfile.TemporaryDirectory(prefix=f".{out.name}.", dir=place) as scratch:
        folder = Path(scratch, "export")
        result = _build(run, folder, int8, listener)
        _publish(folder, out)
    return {"export": out.uri, **result}


def _build(run: Run, folder: Path, int8: bool, listener: Listener) -> dict[str, Any]:
    listener(Working("Exporting"))
    _write_mlflow_model(folder)
    spans = write_export(run, folder, int8)
    scorer, notes = Scorer(Export(Location.of(folder))), []
    try:
        write_onnx(scorer, folder, spans)
    except Exception as error:  # a user's model may do anything, and is useful without ONNX
        cause = str(error).strip().partition("\n")[0][:300]
        notes.append(f"There is no ONNX file, since this model cannot be traced: {cause}")
    result: dict[str, Any] = {
        "bytes": sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()),
        "table_bytes": sum(span.length for file in spans.values() for span in file.values()),
        "fp32_table_bytes": sum(4 * block.rows * block.width for block, _ in scorer.tables),
        "onnx": not notes,
        "int8": None,
        "notes": notes,
    }
    if int8:
        listener(Working("Measuring the cost of int8"))
        try:
            result["int8"] = cost_of_int8(run, scorer)
        except UserError as error:
            notes.append(f"The cost of int8 was not measured. {error}")
    return result


def _write_mlflow_model(folder: Path) -> None:
    """With a copy of the code, so that it loads where Crossfield is not installed."""
    import mlflow.pyfunc

    logging.getLogger("mlflow").setLevel(logging.ERROR)
    pins = [f"{name}=={version(name).partition('+')[0]}" for name in ("mlflow", *SCORING_NEEDS)]
    mlflow.pyfunc.save_model(
        str(folder), python_model=str(Path(__file__).with_name(MLFLOW_CODE)), pip_requirements=pins
    )
    description = mlflow.models.Model.load(folder)
    description.flavors["python_function"]["model_code_path"] = MLFLOW_CODE  # was absolute
    description.model_size_bytes = None  # was of the code alone
    description.save(folder / "MLmodel")
    copy_package(folder / "code")


def _publish(folder: Path, out: Location) -> None:
    """A new local folder appears whole. Any other is filled, with the record last."""
    if out.is_local and folder.parent.parent != Path(out.uri):
        folder.rename(out.uri)
        return
    record = (folder / RECORD_FILE).read_bytes()
    (folder / RECORD_FILE).unlink()
    if out.is_local:
        for entry in list(folder.iterdir()):
            entry.rename(Path(out.uri, entry.name))
    else:
        Location.of(folder).copy_to(out)
    (out / RECORD_FILE).write_bytes(record)
