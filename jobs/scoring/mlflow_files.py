"""The files that make an export's folder an MLflow model."""

import logging
from importlib.metadata import version
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import polars as pl
from mlflow.models import Model, ModelSignature
from mlflow.types.schema import AnyType, ColSpec, Schema, TensorSpec

from crossfield.pipeline.data.encoder import Encoder
from crossfield.pipeline.data.raw.layout import Wanted
from crossfield.pipeline.data.raw.side import side_table
from crossfield.pipeline.data.raw.values import as_text
from crossfield.pipeline.package import copy_package
from crossfield.pipeline.serving.layout import score_names

MLFLOW_CODE = "mlflow_model.py"
SCORING_NEEDS = ("torch", "numpy", "numba", "polars", "pyarrow", "pydantic", "safetensors", "scipy")


def write_mlflow_model(folder: Path, encoder: Encoder) -> None:
    """With a copy of the code, so that it loads where Crossfield is not installed."""
    logging.getLogger("mlflow").setLevel(logging.ERROR)
    pins = [f"{name}=={version(name).partition('+')[0]}" for name in ("mlflow", *SCORING_NEEDS)]
    mlflow.pyfunc.save_model(
        str(folder), python_model=str(Path(__file__).with_name(MLFLOW_CODE)), pip_requirements=pins
    )
    description = Model.load(folder)
    description.flavors["python_function"]["model_code_path"] = MLFLOW_CODE  # was absolute
    description.model_size_bytes = None  # was of the code alone
    description.signature = ModelSignature(_inputs(encoder), _outputs(encoder))
    description.save(folder / "MLmodel")
    copy_package(folder / "code")


def _inputs(encoder: Encoder) -> Schema:
    """MLflow refuses numbers for a `string` column, so only those that must be text have it."""
    schema, specs = encoder.schema, {}
    for name in Wanted(schema, need_label=False).inputs:
        column = schema.columns[name]
        kind = "string" if _must_be_text(encoder, name) else AnyType()
        required = not (column.optional or column.aliases or name in schema.joined)
        specs[name] = ColSpec(kind, name, required)
        for alias in column.aliases:
            specs.setdefault(alias, ColSpec(kind, alias, required=False))
    return Schema(list(specs.values()))


def _must_be_text(encoder: Encoder, name: str) -> bool:
    """Whether reading its ids as numbers may change one, as it does `00123` and `1e5`."""
    schema, encoding = encoder.schema, encoder.encoding
    ids = [side_table(schema, n)[name] for n, side in schema.side_files.items() if side.key == name]
    for field in encoding.fields:
        if field.name == name and schema.columns[name].role != "dense":
            if encoding.vocabularies[field.vocabulary].file is None:  # hashed, so anything
                return True
            ids.append(encoder.vocabulary(name)["value"])
    return any((as_text(texts.cast(pl.Float64, strict=False)) != texts).any() for texts in ids)


def _outputs(encoder: Encoder) -> Schema:
    names = score_names(encoder.encoding).values()
    if len(names) == 1:
        return Schema([TensorSpec(np.dtype(np.float32), [-1])])
    return Schema([ColSpec("float", name) for name in names])
