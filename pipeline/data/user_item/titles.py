"""`encoding/titles.parquet`: the `title` of each item id, for a log that has titles."""

from collections.abc import Iterable

import numpy as np
import polars as pl
import pyarrow as pa

from crossfield.pipeline.data.arrays import to_numpy
from crossfield.pipeline.data.checked import read_table, write_table
from crossfield.pipeline.data.encoder import Encoder
from crossfield.pipeline.data.manifest import FIRST_ID, MISSING_ID
from crossfield.pipeline.data.values import compact, decoded, to_arrow
from crossfield.pipeline.storage import Location

TITLES_FILE = "titles.parquet"


def store_titles(encoder: Encoder, chunks: Iterable[dict[str, pa.Array]]) -> None:
    """From coded columns, where an item's first title counts."""
    [item], [title] = encoder.schema.named("item"), encoder.schema.named("title")
    lacking = np.arange(len(encoder.values(item))) >= FIRST_ID
    ids, titles = [], []
    for columns in chunks:
        items = to_numpy(encoder.column_ids(item, columns[item]))
        rows = np.flatnonzero(lacking[items] & (to_numpy(columns[title].indices) != MISSING_ID))
        found, firsts = np.unique(items[rows], return_index=True)
        lacking[found] = False
        ids.append(found)
        titles.append(compact(to_arrow(decoded(columns[title]).gather(rows[firsts]))))
    known = pl.Series("title", pa.concat_arrays(titles))
    aligned = known.clear(len(lacking)).scatter(np.concatenate(ids), known)
    write_table(aligned.to_frame().to_arrow(), encoder.folder / TITLES_FILE)


def read_titles(encoding: Location) -> pl.Series | None:
    file = encoding / TITLES_FILE
    return pl.Series(read_table(file)["title"]) if file.exists() else None
