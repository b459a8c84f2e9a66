"""The file that `predict` writes: the kept columns and the scores, as CSV, TSV or Parquet."""

import contextlib
import csv
import os
from collections.abc import Iterable, Sequence

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from crossfield.pipeline.errors import UserError
from crossfield.pipeline.storage import Location

SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t", ".parquet": None, ".pq": None}
HEADER_BYTES = 1 << 16
FORMULA = r"^(\s*[-+=@－＋＝＠]|[\t\r])"
NUMBER_OR_SIGN = r"^ *[-+]([\d.,]+([eE][-+]?\d+)?%?)? *$"
NOT_TEXT = (pl.Binary, pl.Duration, pl.BaseExtension)


def check_destination(
    out: Location,
    inputs: Sequence[Location],
    keep: Sequence[str],
    scores: Sequence[str] = ("score",),
) -> None:
    """Only earlier scores may be replaced: a file with the very columns that will be written."""
    columns = [*keep, *scores] if _separator(out) is None else _header([*keep, *scores])
    for name in {*keep} & {*scores}:
        raise UserError(f"The column `{name}` cannot be kept, since the output has one of its own.")
    if not out.exists():
        return
    if any(_same_file(out, file) for file in inputs):
        raise UserError(f"{out} is an input. Write the scores to another file.")
    info = out.info()
    if not info.is_file or (info.size and _columns(out) != columns):
        raise UserError(f"{out} exists, and is not an earlier output like this one. Name another.")


def write_scores(out: Location, frames: Iterable[pl.DataFrame]) -> None:
    """`out` appears, or changes, only once every frame is written."""
    separator = _separator(out)
    with out.replacing() as stream:
        if separator is None:
            _write_parquet(stream, frames)
            return
        for index, frame in enumerate(frames):
            for name, dtype in frame.schema.items():
                if dtype.is_nested() or isinstance(dtype, NOT_TEXT):
                    raise UserError(f"{name} holds {dtype}. To keep it, write a .parquet file.")
            texts = pl.col(pl.String, pl.Categorical, pl.Enum).cast(pl.String)
            safe = frame.with_columns(_as_plain_text(texts))
            safe.columns = _header(frame.columns)
            stream.write(safe.write_csv(include_header=not index, separator=separator).encode())


def _as_plain_text(texts: pl.Expr) -> pl.Expr:
    """With a leading ' where a spreadsheet would run the text as a formula."""
    runs = texts.str.contains(FORMULA) & ~texts.str.contains(NUMBER_OR_SIGN)
    return pl.when(runs).then(texts.str.replace("^", "'")).otherwise(texts)


def _header(names: list[str]) -> list[str]:
    return pl.DataFrame({"name": names}).select(_as_plain_text(pl.col("name")))["name"].to_list()


def _write_parquet(stream: pa.NativeFile, frames: Iterable[pl.DataFrame]) -> None:
    with contextlib.ExitStack() as stack:
        writer = None
        for table in map(pl.DataFrame.to_arrow, frames):
            writer = writer or stack.enter_context(pq.ParquetWriter(stream, table.schema))
            if table.schema != writer.schema:
                raise UserError("A kept column's type differs between inputs. Write a .csv file.")
            writer.write_table(table)


def _separator(out: Location) -> str | None:
    suffix = os.path.splitext(out.name)[1].lower()
    if suffix not in SEPARATORS:
        raise UserError(f"Cannot tell the format of {out}. End its name in .csv, .tsv or .parquet.")
    return SEPARATORS[suffix]


def _same_file(a: Location, b: Location) -> bool:
    return os.path.samefile(a.uri, b.uri) if a.is_local and b.is_local else a == b


def _columns(file: Location) -> list[str]:
    with file.open_read() as stream, contextlib.suppress(pa.ArrowInvalid, ValueError, csv.Error):
        if (separator := _separator(file)) is None:
            return list(pq.read_schema(stream).names)
        header = stream.read(HEADER_BYTES).partition(b"\n")[0].decode()
        return next(csv.reader([header], delimiter=separator))
    return []
