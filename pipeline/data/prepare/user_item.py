"""What a user-item log stores besides its shards: each user's events, and the catalogues."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import get_args

import numpy as np
import polars as pl

from crossfield.pipeline.config.schema import Tower
from crossfield.pipeline.data.checked import write_table
from crossfield.pipeline.data.encoder import Encoder
from crossfield.pipeline.data.manifest import FIRST_ID, SPLITS, Dataset, Split, shard_name
from crossfield.pipeline.data.prepare.inputs import Inputs
from crossfield.pipeline.data.prepare.latest_rows import LatestRows
from crossfield.pipeline.data.prepare.partitions import Partition, by_key
from crossfield.pipeline.data.prepare.scratch import Steps, read_batch
from crossfield.pipeline.data.prepare.splits import Splitter
from crossfield.pipeline.data.prepare.stage import Chunk
from crossfield.pipeline.data.user_item.catalogue import logged_features
from crossfield.pipeline.data.user_item.events import EVENTS_FOLDER
from crossfield.pipeline.data.user_item.published import store_negatives
from crossfield.pipeline.data.user_item.titles import store_titles
from crossfield.pipeline.data.values import decoded
from crossfield.pipeline.errors import UserError


def store_log(
    steps: Steps, inputs: Inputs, splitter: Splitter, chunks: list[Chunk], dataset: Dataset
) -> None:
    """Also completes the data set's encoding and notes."""
    data, encoder = splitter.data, Encoder(dataset.folder / "encoding", dataset.encoding)
    firsts, rows = {}, Counter[Split]()
    for split, shards in dataset.manifest.shards.items():
        for shard in shards:
            firsts[split, shard.name] = rows[split]
            rows[split] += shard.rows
    events = _Events(splitter, encoder, firsts)
    partitions = by_key(steps, "Dealing events", events.read, {c: c.rows for c in chunks})
    dataset.encoding.events = [_file(index) for index in range(len(partitions))]
    if not any(steps.run("Ordering events", events.store, partitions)):
        raise UserError("No training row has a known user and item. Lower data.min_count.")
    in_log = {name for p in inputs.all_pieces for name in (*p.form.places, *p.form.constants)}
    logged = [(t, names) for t in get_args(Tower) if (names := logged_features(data, t, in_log))]
    steps.run("Finding features", LatestRows(splitter, chunks, encoder, inputs.earlier), logged)
    if data.named("title"):
        steps.run("Finding titles", partial(_store_titles, encoder), [chunks])
    if data.test_negatives:
        store = partial(_store_negatives, encoder, dataset)
        dataset.manifest.notes += steps.run("Reading negatives", store, [data.test_negatives])[0]


@dataclass(frozen=True)
class _Events:
    splitter: Splitter
    encoder: Encoder
    firsts: dict[tuple[Split, str], int]  # each shard's first row in its split

    def read(self, chunk: Chunk) -> pl.DataFrame:
        data, columns = self.splitter.data, read_batch(chunk.file)
        splits, rows = np.full(chunk.rows, -1, np.int8), np.zeros(chunk.rows, np.int64)
        for split, mask in self.splitter.masks(chunk, columns).items():
            splits[mask] = SPLITS.index(split)
            rows[mask] = self.firsts[split, shard_name(chunk.index)] + np.arange(mask.sum())
        [user], [item] = data.named("user"), data.named("item")
        times = pl.Series(columns[data.time]).to_numpy() if data.time else np.nan
        ratings = pl.Series(columns[data.label]).to_numpy() if data.named("label") else 1
        events = {
            "key": decoded(columns[user]),
            "users": self.encoder.column_ids(user, columns[user]),
            "items": self.encoder.column_ids(item, columns[item]),
            "times": np.broadcast_to(times, chunk.rows),
            "splits": splits,
            "rows": rows,
            "ratings": np.where(splits == 0, ratings, np.nan).astype(np.float32),
        }
        return pl.DataFrame(events).filter(pl.col("splits") >= 0, pl.col("users") >= FIRST_ID)

    def store(self, index: int, partition: Partition) -> bool:
        """Returns whether there is a pair to train on."""
        events = partition.rows().drop("key").sort("users", "times", maintain_order=True)
        write_table(events.to_arrow(), self.encoder.folder / _file(index), compression="lz4")
        return bool(((events["splits"] == 0) & (events["items"] >= FIRST_ID)).any())


def _file(partition: int) -> str:
    return f"{EVENTS_FOLDER}/part-{partition:05d}.parquet"


def _store_titles(encoder: Encoder, _: int, chunks: list[Chunk]) -> None:
    store_titles(encoder, (read_batch(chunk.file) for chunk in chunks))


def _store_negatives(encoder: Encoder, dataset: Dataset, _: int, path: str) -> list[str]:
    return store_negatives(path, encoder, dataset)
