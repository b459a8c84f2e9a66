"""Python objects in settings. Tables and classes become files, which any worker can read."""

import hashlib
import io
import os
from collections.abc import Mapping, Sequence
from typing import Any

from crossfield.jobs.notebook.model_source import model_source
from crossfield.models.registry import MODELS
from crossfield.pipeline.config.load import Override, given_workdir
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.serving.tables import as_polars, is_table
from crossfield.pipeline.storage import Location

type Config = str | os.PathLike[str] | Mapping[str, Any]


def plain_settings(config: Config, overrides: Sequence[Override]) -> tuple[Any, list[Any], str]:
    """The config, the overrides and their workdir."""
    config = config if isinstance(config, Mapping) else os.fspath(config)
    workdir = given_workdir(config, overrides)
    return plain(config, workdir), plain(list(overrides), workdir), workdir


def plain(value: Any, workdir: str | os.PathLike[str]) -> Any:
    if isinstance(value, Mapping):
        return {key: plain(inner, workdir) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [plain(inner, workdir) for inner in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, type):
        return _model_name(value, Location.of(workdir) / "models")
    if is_table(value):
        return table_file(value, Location.of(workdir) / "tables")
    return value.tolist() if type(value).__module__ == "numpy" else value


def table_file(table: Any, folder: Location) -> str:
    content = io.BytesIO()
    as_polars(table).write_parquet(content, compression="lz4", row_group_size=1 << 17)
    return _stored(content.getbuffer(), folder, "{}.parquet")


def _model_name(model: type, folder: Location) -> str:
    from crossfield.models.base import Model

    if not issubclass(model, Model):
        raise UserError(f"{model.__name__} does not extend crossfield.models.base.Model.")
    for name, path in MODELS.items():
        if path == f"{model.__module__}:{model.__name__}":
            return name
    return f"{_stored(model_source(model).encode(), folder, 'model_{}.py')}:{model.__name__}"


def _stored(content: bytes | memoryview, folder: Location, name: str) -> str:
    """Named by its content, so that what was prepared or trained from it is reused."""
    file = folder / name.format(hashlib.sha256(content).hexdigest()[:16])
    if not file.exists():
        file.write_bytes(content)
    return str(file)
