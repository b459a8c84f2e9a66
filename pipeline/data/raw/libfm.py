"""Parses a block of libFM text: a label, then one `id:value` a field."""

import polars as pl

from crossfield.pipeline.config.schema import Schema
from crossfield.pipeline.data.raw.delimited import Sifted
from crossfield.pipeline.data.raw.form import Form


def parse_libfm(text: bytes, form: Form, schema: Schema) -> tuple[pl.DataFrame, Sifted]:
    """A dense field takes the value, a categorical one the id, a last multi-hot one the rest."""
    rows = form.dialect.rows(text)
    lines = pl.Series("terms", text.decode(errors="replace").split("\n")[:-1])
    frame = lines.str.extract_all(r"\S+").to_frame().with_row_index("row")
    terms = pl.col("terms")
    cells: dict[str, pl.Expr] = {}
    faults, open_ended = [], False
    for name, place in form.places.items():
        column, term = schema.columns.get(name), terms.list.get(place, null_on_oob=True)
        if column is None or place == 0:
            cells.setdefault(str(place), term)
        elif column.role == "dense":
            cells[str(place)] = term.str.replace(r"^\d+:", "")
        elif column.role == "multi_hot" and place == form.width - 1:
            open_ended, rest = True, terms.list.slice(place)
            weighted = column.pooling == "weighted"
            cells[str(place)] = rest if weighted else rest.list.eval(_id(pl.element()))
            if not weighted:
                faults.append(_valued(rest.list.eval(_is_valued(pl.element())).list.any(), name))
        else:
            cells[str(place)] = _id(term)
            faults.append(_valued(_is_valued(term), name))
    count = terms.list.len().cast(pl.Int32) - 1
    expected = f"expected {form.width - 1} id:value pairs, one for each field, found {{}}"
    wrong = count < form.width - 2 if open_ended else count != form.width - 1
    fault = pl.coalesce(pl.when(wrong).then(pl.format(expected, count)), *faults)
    frame = frame.filter(count >= 0).select("row", fault=fault, **cells)
    sound = frame.filter(pl.col("fault").is_null())
    causes = dict(frame.select("row", "fault").drop_nulls().iter_rows())
    return sound, Sifted(rows, sound["row"].to_list(), causes)


def _id(term: pl.Expr) -> pl.Expr:
    return term.str.split_exact(":", 1).struct[0]


def _is_valued(term: pl.Expr) -> pl.Expr:
    return ~term.str.contains(r"^\d+:1(\.0*)?$")


def _valued(wrong: pl.Expr, name: str) -> pl.Expr:
    cause = f"{name} is not written id:1. For other values, make it dense or a weighted multi_hot"
    return pl.when(wrong).then(pl.lit(cause))
