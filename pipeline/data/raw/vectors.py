"""Vector cells, from lists of numbers or from text such as `[0.1, 0.2]` and `0.1 0.2`."""

import polars as pl

from crossfield.pipeline.data.raw.values import Converted

_NUMBER = r"[^\s,;|()\[\]{}]+"


def to_vectors(cells: pl.Series, length: int | None) -> Converted:
    """Lists of Float32, null where missing. Without a `length`, the commonest one is right."""
    if cells.dtype in (pl.List, pl.Array):
        lists = cells.arr.to_list() if cells.dtype == pl.Array else cells
    else:
        lists = cells.cast(pl.String).str.extract_all(_NUMBER)
    numbers = pl.first().cast(pl.List(pl.Float32), strict=False)
    vectors = lists.to_frame().select(pl.when(numbers.list.len() > 0).then(numbers)).to_series()
    length = length or commonest_length(vectors) or 0
    finite = vectors.list.eval(pl.element().is_finite()).list.sum()
    wrong = (vectors.list.len() != length) | (finite != length)
    return Converted(vectors, wrong.fill_null(False), f"a vector of {length:,} numbers")


def commonest_length(vectors: pl.Series) -> int | None:
    return max(vectors.drop_nulls().list.len().mode().to_list(), default=None)
