"""Completes and checks the settings of sequences and vectors, as the log bears them out."""

from collections.abc import Sequence

from crossfield.pipeline.config.data import DataSettings
from crossfield.pipeline.config.schema import Column
from crossfield.pipeline.data.raw.pieces import plan_pieces
from crossfield.pipeline.data.raw.reader import read_piece
from crossfield.pipeline.data.raw.side import side_table
from crossfield.pipeline.data.raw.vectors import commonest_length
from crossfield.pipeline.errors import UserError, suggestion
from crossfield.pipeline.storage import Location

_PROBED_BYTES = 1 << 20


def with_every_list(data: DataSettings) -> DataSettings:
    """With a column for each list of each sequence. A built one's are for rows to score."""
    columns, sequences = dict(data.columns), data.sequences
    for name in data.named("sequence"):
        if (head := data.columns[name].beside) and head not in sequences:
            hint = suggestion(head, sequences)
            raise UserError(f"data.columns.{name}.beside: {head} is no sequence. {hint}")
    order = []
    for name, column in data.columns.items():
        order.append(name)
        for of, listed in sequences.get(name, {}).items():
            if listed not in columns:
                order.append(listed)
                columns[listed] = Column(
                    role="sequence", of=[of], beside=name, separator=column.separator
                )
            elif listed != name and columns[listed].beside != name:
                raise UserError(
                    f"data.columns.{listed} is the name of {name}'s list of {of}. "
                    f"Give it `beside: {name}`, or remove it."
                )
            shared = {
                "max_length": column.max_length,
                "optional": column.optional or bool(column.by),
            }
            own = {"of": [*sequences[name]]} if listed == name else {}
            columns[listed] = columns[listed].model_copy(update=shared | own)
    return data.model_copy(update={"columns": {name: columns[name] for name in order}})


def check_sequences(data: DataSettings) -> None:
    clicks = [name for name in data.named("label") if data.columns[name].kind == "click"]
    for name in data.sequences:
        column = data.columns[name]
        rules: list[tuple[str, Sequence[str | None], str, list[str]]] = [
            ("of", column.of, "a column of single ids", data.named("categorical", "user", "item")),
            ("by", [column.by], "a key", data.named("categorical", "user", "item", "group")),
            ("where", [column.where], "a yes-or-no label", clicks),
        ]
        for key, given, kind, choices in rules:
            for other in given:
                if other and other not in choices:
                    hint = suggestion(other, choices)
                    raise UserError(f"data.columns.{name}.{key}: {other} is not {kind}. {hint}")
        if column.by and not data.named("time"):
            raise UserError(
                f"data.columns.{name} is built from the earlier rows of each {column.by}, so it "
                "needs a column with the role `time`, and there is none. A row number will do."
            )


def with_vector_lengths(data: DataSettings, files: Sequence[Location]) -> DataSettings:
    columns = dict(data.columns)
    for name in data.named("vector"):
        length = columns[name].length or _first_length(data, name, files)
        columns[name] = columns[name].model_copy(update={"length": length})
    return data.model_copy(update={"columns": columns})


def _first_length(data: DataSettings, name: str, files: Sequence[Location]) -> int:
    tables = (
        side_table(data, side) for side, file in data.side_files.items() if name in file.gives
    )
    pieces = (piece for file in files for piece in plan_pieces([file], data, _PROBED_BYTES))
    frames = (frame for piece in pieces for frame in read_piece(piece, data, lambda _: None))
    for source in (tables, frames):
        for frame in source:
            if length := commonest_length(frame[name]):
                return length
    raise UserError(f"data.columns.{name}: no row holds a vector of numbers.")
