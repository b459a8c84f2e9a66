"""Streams a prepared split as batches: shuffled for training, in order for evaluation."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from crossfield.pipeline.data.arrays import from_numpy
from crossfield.pipeline.data.batch import Batch
from crossfield.pipeline.data.manifest import Dataset, Split
from crossfield.pipeline.data.order import EpochOrder, Window
from crossfield.pipeline.data.shard_reader import ShardReader
from crossfield.pipeline.parallel import in_background

WINDOW_VALUES = 32 << 20  # ids and numbers that all workers together hold for shuffling
MOST_WINDOW_ROWS = 1 << 20


class Loader:
    """One rank's view of some splits. Every rank gets as many batches; some may be empty."""

    def __init__(
        self, dataset: Dataset, split: Split | tuple[Split, ...], rank: int, workers: int
    ) -> None:
        splits = split if isinstance(split, tuple) else (split,)
        self.rows = sum(map(dataset.rows, splits))
        self._rank, self._workers = rank, workers
        self._folder = dataset.folder
        self._shards = [
            shard.model_copy(update={"name": f"{split}/{shard.name}"})
            for split in splits
            for shard in dataset.manifest.shards[split]
        ]
        self._features = dataset.encoding.features()
        ids = sum(dataset.encoding.ids_per_row.values())
        values = round(1 + ids + len(dataset.encoding.dense))
        self._window_rows = min(WINDOW_VALUES // values, MOST_WINDOW_ROWS)

    def shuffled(self, batch_size: int, seed: int, epoch: int, first_step: int) -> Iterator[Batch]:
        """This rank's rows of each global batch."""
        order = EpochOrder([shard.rows for shard in self._shards], self._window_rows, seed, epoch)
        start = first_step * batch_size
        indices = range(order.window_at(start), order.windows)
        reader = ShardReader(self._folder, [self._shards[shard] for shard in order.shards])
        own = {"rank": self._rank, "workers": self._workers}
        tables = reader.tables(map(partial(order.blocks, **own), indices))
        windows = map(_shuffle, tables, map(partial(order.window, **own), indices), strict=True)
        viewed = ((rows, Batch.from_arrow(rows, self._features), w) for rows, w in windows)
        carried: list[pa.RecordBatch] = []  # the start of a batch that spans windows
        for rows, whole, window in in_background(viewed, 1):
            while start < window.end:
                stop = min(start + batch_size, self.rows)
                low, high = window.positions.searchsorted((start, stop)).tolist()
                if stop > window.end:
                    carried.append(rows.slice(low, high - low))
                    break
                if carried:
                    joined = pa.concat_batches([*carried, rows.slice(low, high - low)])
                    yield Batch.from_arrow(joined, self._features, stop - start)
                else:
                    yield whole.part(low, high, stop - start)
                start, carried = stop, []

    def in_order(self, rank_batch_size: int) -> Iterator[Batch]:
        """This rank's contiguous share of the rows."""
        share = -(-self.rows // self._workers)
        own = range(self._rank * share, (self._rank + 1) * share)
        lots = (
            [own[start : start + rank_batch_size]] for start in range(0, share, rank_batch_size)
        )
        for rows in ShardReader(self._folder, self._shards).tables(lots):
            yield Batch.from_arrow(rows, self._features)


def _shuffle(table: pa.Table, window: Window) -> tuple[pa.RecordBatch, Window]:
    """A column at a time, so that the one being gathered from is in the CPU's cache."""
    order = from_numpy(window.order)
    columns = [pc.take(part.combine_chunks(), order, boundscheck=False) for part in table.columns]
    return pa.RecordBatch.from_arrays(columns, schema=table.schema), window
