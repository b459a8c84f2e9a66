"""A ranking model's hit rate and NDCG on any pairs, measured as its test split was."""

import tempfile
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import polars as pl
import pyarrow as pa

from crossfield.pipeline.config.train import StageSettings
from crossfield.pipeline.data.manifest import FIRST_ID, Dataset, Manifest, Shard
from crossfield.pipeline.data.user_item.batches import pair_batch
from crossfield.pipeline.data.user_item.interactions import Interactions, Pairs, write_table
from crossfield.pipeline.serving.scorer import Scorer
from crossfield.pipeline.storage import Location
from crossfield.pipeline.training.task import TaskContext
from crossfield.pipeline.training.user_item.held_out import HeldOut


def ranking_metrics(scorer: Scorer, encoded: Iterable[pa.Table]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        dataset = _as_test_split(scorer, encoded, Location.of(folder))
        if not dataset.rows("test"):
            return {"rows": 0, "metrics": {}}
        known = Interactions.read(scorer.source.encoding)
        taken = Pairs.read(dataset, "test").matrix(known.ratings.shape).astype(bool)
        interactions = replace(known, held_out=known.held_out + taken)  # so they are no negatives
        context = TaskContext(dataset, scorer.model, StageSettings(), scorer.evaluation, 0, 0, 1)
        held_out = HeldOut(context, interactions, "test")
    features = scorer.model.features
    metrics = held_out.metrics(lambda *pairs: scorer.outputs(pair_batch(features, *pairs)).numpy())
    return {"rows": dataset.rows("test"), "metrics": metrics, "note": held_out.note}


def _as_test_split(scorer: Scorer, encoded: Iterable[pa.Table], folder: Location) -> Dataset:
    """A repeated pair counts once. Unseen values share one id, so their rows all count."""
    names = [f"ids/{name}" for name in scorer.encoder.schema.named("user", "item")]
    empty = pl.DataFrame(schema=dict.fromkeys(names, pl.Int32))
    pairs = pl.concat([empty, *(pl.DataFrame(table.select(names)) for table in encoded)])
    ids = [pl.nth(0), pl.nth(1)]
    pairs = pairs.filter(pl.struct(ids).is_first_distinct() | (pl.min_horizontal(ids) < FIRST_ID))
    shard = Shard(name="pairs.parquet", rows=len(pairs))
    write_table(pairs.with_columns(label=1.0).to_arrow(), folder / "test" / shard.name)
    return Dataset(folder, Manifest(digest="", shards={"test": [shard]}), scorer.encoder.encoding)
