"""Canonical frames: what every reader gives, and what the encoder takes.

| Role                                  | Column                                              |
|---------------------------------------|-----------------------------------------------------|
| label, weight                         | Float32; of several labels, null for missing        |
| dense, time                           | Float64, null for missing                           |
| categorical, user, item, group, title | String, null for missing                            |
| multi_hot                             | List(String); `NAME/weights` List(Float32) beside it |
| sequence                              | List(String), oldest first; null if none is given   |
| vector                                | List(Float32), null for missing                     |

Without `need_label` a frame holds the features alone, and what finds a row's history.
"""

from collections.abc import Sequence

import polars as pl

from crossfield.pipeline.config.schema import Schema
from crossfield.pipeline.data.raw.bags import to_bags, uneven_lists
from crossfield.pipeline.data.raw.convert import Converter
from crossfield.pipeline.data.raw.form import about
from crossfield.pipeline.data.raw.layout import Wanted
from crossfield.pipeline.data.raw.side import join_side_files
from crossfield.pipeline.errors import UserError


def canonical_frame(
    frame: pl.DataFrame, schema: Schema, need_label: bool = True, keep: Sequence[str] = ()
) -> pl.DataFrame:
    """For a table in memory. Its rows are counted from 1 in errors."""
    wanted, header, cells = Wanted(schema, need_label, keep), frame.columns, frame.get_columns()
    with about("The input"):
        places = wanted.select(wanted.by_header(header), header)
    raw = {name: cells[place] for name, place in places.items()}
    columns, faults = Converter(schema, need_label).convert(raw)
    if faults:
        raise UserError(f"Row {min(faults) + 1}: {faults[min(faults)]}.")
    return assemble(columns, raw, wanted, len(frame))


def assemble(
    columns: dict[str, pl.Series], raw: dict[str, pl.Series], wanted: Wanted, rows: int
) -> pl.DataFrame:
    """Joins the side files, and fills in the optional columns that are still absent."""
    columns = join_side_files(columns, wanted.schema, wanted.outputs)
    if wanted.need_label:
        _check_joined(columns, wanted.schema)
    frame = {}
    for name in wanted.outputs:
        column = wanted.schema.columns[name]
        values = columns[name] if name in columns else _absent(name, wanted.schema, rows)
        if column.role == "multi_hot":
            values = values.fill_null([])
        if column.pooling == "weighted":
            frame[name] = values.list.eval(pl.element().struct.field("value"))
            frame[f"{name}/weights"] = values.list.eval(pl.element().struct.field("weight"))
        else:
            frame[name] = values
    if faults := uneven_lists(frame, wanted.schema):  # from different files, or one is absent
        raise UserError(f"In some rows, {faults[min(faults)]}.")
    return pl.DataFrame(frame | {name: raw[name] for name in raw if name.startswith("keep/")})


def _check_joined(columns: dict[str, pl.Series], schema: Schema) -> None:
    for side in schema.side_files.values():
        for name in schema.never_empty:
            if name in side.gives and name in columns and columns[name].has_nulls():
                key = columns[side.key].filter(columns[name].is_null())[0]
                raise UserError(f"{side.path} has no {name} for {side.key} {key}. Add its row.")


def _absent(name: str, schema: Schema, rows: int) -> pl.Series:
    column = schema.columns[name]
    if column.role in ("label", "weight"):
        return pl.repeat(
            1 if name in schema.never_empty else None, rows, dtype=pl.Float32, eager=True
        )
    if column.role in ("multi_hot", "sequence"):
        return to_bags(pl.repeat(None, rows, dtype=pl.String, eager=True), column).values
    if column.role == "vector":
        return pl.repeat(None, rows, dtype=pl.List(pl.Float32), eager=True)
    kind = pl.Float64 if column.role in ("dense", "time") else pl.String
    return pl.repeat(None, rows, dtype=kind, eager=True)
