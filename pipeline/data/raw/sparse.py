"""Parses a block of libFM text, `label index:value ...`, or libffm, `label field:index:value ...`.

A dense column takes the value, a categorical one the index, and a multi-hot one all of its pairs.
"""

import polars as pl

from crossfield.pipeline.config.schema import Schema
from crossfield.pipeline.data.raw.form import Form
from crossfield.pipeline.data.raw.sifted import Sifted
from crossfield.pipeline.errors import UserError

_TERMS = pl.col("terms")  # a row's label, and then its pairs
Pairs = dict[int, pl.Expr]  # by place, a list of `index:value`


def parse_sparse(text: bytes, form: Form, schema: Schema) -> tuple[pl.DataFrame, Sifted]:
    lines = pl.Series("terms", text.decode(errors="replace").split("\n")[:-1])
    frame = lines.str.extract_all(r"\S+").to_frame().with_row_index("row")
    split = _by_field if form.syntax == "libffm" else _by_position
    frame, pairs, fault = split(frame.filter(_TERMS.list.len() > 0), form, schema)
    cells, faults, indexes = {"0": _TERMS.list.first()}, [fault], {}
    for name, place in form.places.items():
        if place == 0:
            continue
        column, own = schema.columns.get(name), pairs[place]
        if column is None:  # to be passed through
            cells.setdefault(str(place), own.list.join(" "))
        elif column.pooling == "weighted":
            cells[str(place)] = own
        elif column.role == "multi_hot":
            cells[str(place)] = own.list.eval(_index(pl.element()))
            faults.append(_valued(own.list.eval(_is_valued(pl.element())).list.any(), name))
        else:
            pair, several = own.list.first(), f"{name} has several pairs. Make it multi_hot"
            faults.append(pl.when(own.list.len() > 1).then(pl.lit(several)))
            if column.role == "dense":  # these formats leave out what is 0
                cells[str(place)] = pair.str.replace(r"^\d+:", "").fill_null("0")
                indexes[name] = _index(pair)
            else:
                cells[str(place)] = _index(pair)
                faults.append(_valued(_is_valued(pair), name))
    frame = frame.with_columns(fault=pl.coalesce(faults))
    sound = frame.filter(pl.col("fault").is_null())
    for name, index in indexes.items():
        _check_one_feature(name, sound.select(index.drop_nulls().unique()).to_series())
    causes = dict(frame.select("row", "fault").drop_nulls().iter_rows())
    return sound.select(**cells), Sifted(form.dialect.rows(text), sound["row"].to_list(), causes)


def _by_position(
    frame: pl.DataFrame, form: Form, schema: Schema
) -> tuple[pl.DataFrame, Pairs, pl.Expr]:
    """One pair for each column, but a last multi-hot column takes the rest."""
    last, count = form.width - 1, _TERMS.list.len().cast(pl.Int32) - 1
    pairs = {place: _TERMS.list.slice(place, 1) for place in form.places.values()}
    wrong = count != last
    if any(form.places.get(name) == last for name in schema.named("multi_hot")):
        pairs[last], wrong = _TERMS.list.slice(last), count < last - 1
    expected = f"expected {last} id:value pairs, one for each field, found {{}}"
    return frame, pairs, pl.when(wrong).then(pl.format(expected, count))


def _by_field(frame: pl.DataFrame, form: Form, _: Schema) -> tuple[pl.DataFrame, Pairs, pl.Expr]:
    """Field 0 is the first column after the label."""
    terms = frame.select("row", term=_TERMS.list.slice(1)).explode("term").drop_nulls()
    parts = pl.col("term").str.extract_groups(r"^(?<field>\d+):(?<pair>\d+:[^:]+)$")
    terms = terms.with_columns(parts.struct.unnest()).cast({"field": pl.Int32}, strict=False)
    is_stray = pl.col("field").fill_null(form.width) >= form.width - 1
    strays = terms.filter(is_stray).select("row", stray="term").unique("row", keep="first")
    fields = terms.filter(~is_stray).partition_by("field", as_dict=True)
    rows, columns = frame.select("row"), {}
    for place in {*form.places.values()} - {0}:
        own = fields.get((place - 1,), terms.clear()).group_by("row").agg("pair")
        pairs = rows.join(own, "row", "left", maintain_order="left")["pair"]
        columns[str(place)] = pairs.fill_null([])
    frame = frame.with_columns(**columns).join(strays, "row", "left", maintain_order="left")
    expected = f"{{}} is not field:index:value with a field from 0 to {form.width - 2}"
    fault = pl.format(f"{expected}, one for each column after the label", "stray")
    return frame, {int(place): pl.col(place) for place in columns}, fault


def _check_one_feature(name: str, indexes: pl.Series) -> None:
    if len(indexes) > 1:
        first, second = indexes.sort()[:2]
        raise UserError(
            f"{name} is dense, but has index {first} in some rows and {second} in others, so it "
            "would mix two features. Read such pairs as {role: multi_hot, pooling: weighted}, "
            "as `crossfield init` drafts them."
        )


def _index(pair: pl.Expr) -> pl.Expr:
    return pair.str.split_exact(":", 1).struct[0]


def _is_valued(pair: pl.Expr) -> pl.Expr:
    return ~pair.str.contains(r"^\d+:1(\.0*)?$")


def _valued(wrong: pl.Expr, name: str) -> pl.Expr:
    cause = f"{name} is not written id:1. For other values, make it dense or a weighted multi_hot"
    return pl.when(wrong).then(pl.lit(cause))
