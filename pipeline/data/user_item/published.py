"""A published list of test negatives, whose lines read `(user,item) negative negative …`.

`<dataset>/test_negatives.parquet` holds a list of item ids for each test row, but those that
repeat a pair of known ids.
"""

import numpy as np
import polars as pl

from crossfield.pipeline.data.checked import read_table, write_table
from crossfield.pipeline.data.encoder import Encoder
from crossfield.pipeline.data.manifest import FIRST_ID, Dataset
from crossfield.pipeline.data.raw.files import find_files
from crossfield.pipeline.data.raw.streams import container_of, open_text
from crossfield.pipeline.data.user_item.interactions import Ids, Pairs
from crossfield.pipeline.errors import UserError

NEGATIVES_FILE = "test_negatives.parquet"
_ID = r"""[^\s,;()"'\ufeff]+"""


def store_negatives(path: str, encoder: Encoder, dataset: Dataset) -> list[str]:
    """Returns notes for the user."""
    user, item = encoder.schema.named("user")[0], encoder.schema.named("item")[0]
    lines = _read_lines(path, encoder.schema.encoding)
    listed = pl.DataFrame(
        {
            "user": encoder.ids(user, lines.list.get(0)),
            "item": encoder.ids(item, lines.list.get(1)),
            "negative": lines.list.slice(2),
        }
    )
    pairs = Pairs.read(dataset, "test")
    test = pl.DataFrame({"user": pairs.users, "item": pairs.items, "known": pairs.known})
    is_first = pl.struct("user", "item").is_first_distinct()
    test = test.filter(is_first | ~pl.col("known")).with_row_index("row")
    known = test.filter("known").join(listed.filter(is_first), ["user", "item"], "left")
    if lacking := known["negative"].null_count():
        raise UserError(
            f"{path} lacks {lacking:,} of the test pairs. Is it the list for data.test?"
        )
    drawn = known.explode("negative")
    drawn = drawn.with_columns(negative=encoder.ids(item, drawn["negative"]))
    is_own, is_new = drawn["negative"] == drawn["item"], drawn["negative"] < FIRST_ID
    lists = drawn.filter(~is_own & ~is_new).group_by("row").agg("negative")
    aligned = test.join(lists, "row", "left", maintain_order="left")
    stored = aligned.select(negatives=pl.col("negative").fill_null([]))
    write_table(stored.to_arrow(), dataset.folder / NEGATIVES_FILE)
    notes = []
    if own := drawn["row"].filter(is_own).n_unique():
        notes.append(
            f"{own:,} published lists hold their own test item, which is dropped from them."
        )
    if new := is_new.sum():
        notes.append(f"{new:,} published negatives are items unseen in training, and rank last.")
    return notes


def read_negatives(dataset: Dataset) -> list[Ids] | None:
    if not (file := dataset.folder / NEGATIVES_FILE).exists():
        return None
    lists = read_table(file)["negatives"].combine_chunks()
    return np.split(lists.values.to_numpy(), lists.offsets.to_numpy()[1:-1])


def _read_lines(path: str, encoding: str) -> pl.Series:
    """The ids on each line that has any."""
    parts = []
    for file in find_files(path):
        with open_text(file, container_of(file), encoding) as stream:
            lines = pl.Series(stream.read().decode().splitlines(), dtype=pl.String)
        ids = lines.str.extract_all(_ID)
        if len(short := ids.list.len().is_in([1, 2]).arg_true()):
            raise UserError(f"{file}, line {short[0] + 1}: expected (user,item), then negatives.")
        parts.append(ids.filter(ids.list.len() > 0))
    return pl.concat(parts)
