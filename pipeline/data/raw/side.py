"""Side files: tables of users or items, joined to the log by key."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import product

import polars as pl

from crossfield.pipeline.config.schema import Column, Schema, SideFile
from crossfield.pipeline.data.checked import read_table, write_table
from crossfield.pipeline.data.raw.blocks import BLOCK_BYTES
from crossfield.pipeline.data.raw.pieces import plan_pieces
from crossfield.pipeline.data.raw.rows import read_rows
from crossfield.pipeline.data.raw.stamps import Stamp
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.storage import Location

_STORED = ".side.parquet"


def without_side_files(files: list[Location], schema: Schema) -> list[Location]:
    """Side files that lie in the log's folder are no part of the log."""
    pairs = product(schema.side_files.values(), {file.parent for file in files})
    sides = {file for side, folder in pairs for file in _candidates(side, folder)}
    return [file for file in files if file not in sides] or files


def settle[S: Schema](schema: S, files: Sequence[Location]) -> S:
    """The schema as this log bears it out: its side files found, its absent columns ignored."""
    found = {}
    for name, side in schema.side_files.items():
        if file := _find(side, files[0].parent):
            found[name] = side.model_copy(update={"path": file.uri})
        elif not side.optional:
            raise UserError(f"data.side_files.{name}: there is no {side.path} beside {files[0]}.")
    settled = schema.model_copy(update={"side_files": found})
    if not any(column.optional for column in schema.columns.values()):
        return settled
    unjoined = schema.joined - settled.joined
    form = plan_pieces(files[:8], schema, 1 << 60)[0].form
    present = {*form.places, *form.constants, *settled.joined, *schema.built}
    needed = schema.scored_on - schema.built - {schema.time}
    features = {schema.columns[name].source or name for name in needed}
    columns = {}
    for name, column in schema.columns.items():
        source = column.source or name
        if source in present or not schema.columns[source].optional:
            # What the model learns from must be there when it scores.
            optional = column.optional and name not in features
            columns[name] = column.model_copy(update={"optional": optional})
        elif name not in unjoined and column.source is None:  # other files may still have it
            columns[name] = column.model_copy(update={"role": "ignored"})
    return settled.model_copy(update={"columns": columns})


def store_side_files(schema: Schema, encoding_folder: Location) -> None:
    """Only the columns that are joined: the rest of a users file does not belong in a model."""
    for name in schema.side_files:
        write_table(side_table(schema, name).to_arrow(), encoding_folder / f"{name}{_STORED}")


def with_stored_side_files[S: Schema](schema: S, encoding_folder: Location) -> S:
    stored = {
        name: side.model_copy(update={"path": (encoding_folder / f"{name}{_STORED}").uri})
        for name, side in schema.side_files.items()
    }
    return schema.model_copy(update={"side_files": stored})


class _HeldSideFile(SideFile):
    _table: pl.DataFrame


def holding_side_files[S: Schema](schema: S) -> S:
    """The schema with its side files read, so that it no longer matters what becomes of them."""
    held = {}
    for name, side in schema.side_files.items():
        held[name] = _HeldSideFile.model_construct(**dict(side))
        held[name]._table = side_table(schema, name)
    return schema.model_copy(update={"side_files": held})


def join_side_files(
    columns: dict[str, pl.Series], schema: Schema, wanted: Sequence[str]
) -> dict[str, pl.Series]:
    """A value in the log wins, then the earlier side file. An unknown key gives missing values."""
    columns = dict(columns)
    for name, side in schema.side_files.items():
        given = [n for n in wanted if (schema.columns[n].source or n) in side.gives]
        lacking = [n for n in given if n not in columns or columns[n].has_nulls()]
        if not lacking or side.key not in columns:
            continue
        table, keys = side_table(schema, name), columns[side.key]
        # A search, since a join would scan the whole table for each request to a server.
        rows = table[side.key].search_sorted(keys).clip(0, len(table) - 1)
        rows = rows.set(table[side.key].gather(rows).ne_missing(keys), None)
        for column in table.select(n for n in lacking if n in table.columns):
            own, joined = columns.get(column.name), column.gather(rows)
            columns[column.name] = (
                joined if own is None else own.zip_with(own.is_not_null(), joined)
            )
    return columns


def side_table(schema: Schema, name: str) -> pl.DataFrame:
    """In canonical columns, sorted by key. A process reads each file once."""
    side = schema.side_files[name]
    if isinstance(side, _HeldSideFile):
        return side._table
    if side.path.endswith(_STORED):
        file = Location(side.path)
        return _read_stored(file, _version(file) if file.is_local else None)
    described = _schema_of(side, schema).model_dump_json()
    return _read(side.model_dump_json(), described, _version(Location.of(side.path)))


def _version(file: Location) -> Stamp:
    if not file.info().is_file:
        raise UserError(f"The side file {file} does not exist.")
    return Stamp.of(file)


def _find(side: SideFile, folder: Location) -> Location | None:
    return next((file for file in _candidates(side, folder) if file.info().is_file), None)


def _candidates(side: SideFile, folder: Location) -> list[Location]:
    """In this folder of the log, and above its partitions."""
    is_absolute = side.path.startswith(("/", "~")) or "://" in side.path
    file = Location.of(side.path if is_absolute else folder / side.path)
    above = _candidates(side, folder.parent) if "=" in folder.name else []
    return [Location(file.uri + suffix) for suffix in ("", ".gz", ".zst")] + above


def _schema_of(side: SideFile, schema: Schema) -> Schema:
    ignored = Column(role="ignored")
    columns = {name: schema.columns.get(name, ignored) for name in side.columns}
    columns |= {name: c for name, c in schema.columns.items() if c.source in side.gives}
    columns[side.key] = Column(role="categorical", aliases=columns[side.key].aliases)
    columns = {n: c.model_copy(update={"optional": False}) for n, c in columns.items()}
    for name, flags in side.flags.items():
        role = "dense" if name in schema.named("multi_hot") else "ignored"
        columns |= {flag: Column(role=role) for flag in flags}
    form = side.model_dump(include={"separator", "header", "encoding", "quoted"})
    form |= schema.model_dump(include={"decimal", "pad_short_rows"})
    return Schema.model_construct(columns=columns, **form)


@lru_cache(maxsize=16)
def _read_stored(file: Location, version: object) -> pl.DataFrame:
    return pl.DataFrame(read_table(file)).rechunk()


@lru_cache(maxsize=16)
def _read(side_json: str, schema_json: str, version: object) -> pl.DataFrame:
    side, schema = SideFile.model_validate_json(side_json), Schema.model_validate_json(schema_json)
    file = Location.of(side.path)
    pieces = plan_pieces([file], schema, BLOCK_BYTES)
    parts = [rows.columns for piece in pieces for rows in read_rows(piece, schema, None)]
    if not parts:
        raise UserError(f"{file} is empty: it has no rows.")
    table = pl.concat(map(pl.DataFrame, parts))
    for name, flags in side.flags.items():
        if flags[0] in table.columns:
            raised = [pl.when(pl.col(flag) != 0).then(pl.lit(flag)) for flag in flags]
            table = table.with_columns(pl.concat_list(raised).list.drop_nulls().alias(name))
            table = table.drop(flags)
    table = table.drop_nulls(side.key).unique().sort(side.key).rechunk()
    if table.is_empty():
        raise UserError(f"{file}: {side.key} is empty in every row.")
    if len(repeated := table[side.key].filter(table[side.key].is_duplicated())):
        raise UserError(f"{file} has different rows for {side.key} {repeated[0]}. Keep one.")
    return table
