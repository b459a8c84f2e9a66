"""What a served model is, and what its rows hold. No value of the training data is shown."""

from datetime import UTC, datetime
from typing import Any

from crossfield.pipeline.config.schema import Column
from crossfield.pipeline.data.encoder import Encoder
from crossfield.pipeline.data.raw.layout import Wanted
from crossfield.pipeline.runs import Run
from crossfield.pipeline.serving.layout import RECORD_FILE, Export

_SOME_TIME = datetime(2027, 1, 1, 12, tzinfo=UTC)


def describe(source: Run | Export, encoder: Encoder, runtime: str) -> dict[str, Any]:
    """`version` is the checksum of the record, which in an export covers every file that scores."""
    if isinstance(source, Export):
        name, model, file = source.record().run, source.record().model, source.folder / RECORD_FILE
    else:
        name, model = source.folder.name, source.record().settings.model.short_name
        file = source.record_file
    wanted, columns = Wanted(encoder.schema, need_label=False), encoder.schema.columns
    required = wanted.lacking(())
    return {
        "name": name,
        "version": f"{file.checksum():08x}",
        "model": model,
        "runtime": runtime,
        "targets": [target.name for target in encoder.encoding.targets],
        "fields": [
            {"name": name, "role": columns[name].role, "required": name in required}
            for name in wanted.inputs
        ],
        "example": {"rows": [example_row(encoder)]},
    }


def example_row(encoder: Encoder) -> dict[str, Any]:
    required, columns = Wanted(encoder.schema, need_label=False).lacking(()), encoder.schema.columns
    return {name: _example(columns[name], encoder.encoding.vectors.get(name)) for name in required}


def _example(column: Column, length: int | None) -> Any:
    if column.role == "time" or column.time_format:
        return _SOME_TIME.strftime(column.time_format or "%Y-%m-%d %H:%M:%S")
    if column.role in ("multi_hot", "sequence"):
        return ["a:1", "b:0.5"] if column.pooling == "weighted" else ["a", "b"]
    if column.role == "vector":
        return [0.0] * (length or 0)
    return {"dense": 1.5, "ignored": None}.get(column.role, "a")
