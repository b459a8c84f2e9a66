"""`encoding/titles.parquet`: the `title` of each item id, for a log that has titles."""

from collections.abc import Sequence

import polars as pl

from crossfield.pipeline.data.checked import read_table, write_table
from crossfield.pipeline.data.encoder import Encoder
from crossfield.pipeline.storage import Location

TITLES_FILE = "titles.parquet"


def store_titles(encoder: Encoder, log: Sequence[Location]) -> None:
    """From canonical rows, where an item's first title counts."""
    names = [*encoder.schema.named("item"), *encoder.schema.named("title")]
    if len(names) < 2:
        return
    item, title = names
    parts = (pl.DataFrame(read_table(file, names)).drop_nulls() for file in log)
    titles = pl.concat(part.unique(item, keep="first") for part in parts).unique(item, keep="first")
    items = pl.Series(item, encoder.values(item)).to_frame()
    aligned = items.join(titles, item, "left", maintain_order="left").select(title=pl.col(title))
    write_table(aligned.to_arrow(), encoder.folder / TITLES_FILE)


def read_titles(encoding: Location) -> pl.Series | None:
    file = encoding / TITLES_FILE
    return pl.Series(read_table(file)["title"]) if file.exists() else None
