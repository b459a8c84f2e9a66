"""Streams a prepared split as batches: shuffled for training, in order for evaluation."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from crossfield.pipeline.data.arrays import from_numpy
from crossfield.pipeline.data.batch import Batch
from crossfield.pipeline.data.manifest import ROW_GROUP_ROWS, Dataset, Split
from crossfield.pipeline.data.order import EpochOrder
from crossfield.pipeline.errors import UserError

WINDOW_VALUES = 32 << 20  # ids and numbers that all workers together hold for shuffling
MOST_WINDOW_ROWS = 1 << 20


class Loader:
    """One rank's view of a split. Every rank gets as many batches; some may be empty."""

    def __init__(self, dataset: Dataset, split: Split, rank: int, workers: int) -> None:
        self.rows = dataset.rows(split)
        self._rank, self._workers = rank, workers
        self._files = dataset.files(split)
        self._bounds = np.cumsum([0, *(shard.rows for shard in dataset.manifest.shards[split])])
        self._features = dataset.encoding.features()
        ids = sum(field.mean_length for field in dataset.encoding.fields)
        values = round(1 + ids + len(dataset.encoding.dense))
        self._window_rows = min(WINDOW_VALUES // values, MOST_WINDOW_ROWS)

    def shuffled(self, batch_size: int, seed: int, epoch: int, first_step: int) -> Iterator[Batch]:
        """This rank's rows of each global batch."""
        order = EpochOrder(self.rows, self._window_rows, seed, epoch)

        def load(index: int) -> tuple[pa.Table, NDArray[np.int64], int]:
            window = order.window(index, self._rank, self._workers)
            rows = self._read_blocks(window.blocks)
            shuffled = pc.take(rows, from_numpy(window.order), boundscheck=False)
            return shuffled, window.positions, window.end

        start = first_step * batch_size
        carried: list[pa.Table] = []  # the start of a batch that spans windows
        indices = range(order.window_at(start), order.windows)
        for table, positions, end in _read_ahead(load, indices):
            while start < end:
                stop = min(start + batch_size, self.rows)
                low, high = np.searchsorted(positions, (start, stop))
                carried.append(table.slice(low, high - low))
                if stop > end:
                    break
                rows = carried[0] if len(carried) == 1 else pa.concat_tables(carried)
                yield Batch.from_arrow(rows, self._features, stop - start)
                start, carried = stop, []

    def in_order(self, rank_batch_size: int) -> Iterator[Batch]:
        """This rank's contiguous share of the rows."""
        share = -(-self.rows // self._workers)
        first = self._rank * share
        chunk = rank_batch_size * max(1, self._window_rows // (8 * rank_batch_size))

        def load(offset: int) -> tuple[pa.Table, int]:
            length = min(chunk, share - offset)
            return self._read(range(first + offset, first + offset + length)), length

        for table, length in _read_ahead(load, range(0, share, chunk)):
            for start in range(0, length, rank_batch_size):
                rows = table.slice(min(start, table.num_rows), rank_batch_size)
                yield Batch.from_arrow(rows, self._features)

    def _read_blocks(self, blocks: Sequence[range]) -> pa.Table:
        """Blocks that lie close together are read as one, so no row group is decoded twice."""
        runs = [[blocks[0]]]
        for block in blocks[1:]:
            if block.start - runs[-1][-1].stop >= ROW_GROUP_ROWS:
                runs.append([])
            runs[-1].append(block)
        parts = []
        for run in runs:
            table = self._read(range(run[0].start, run[-1].stop))
            parts += [table.slice(block.start - run[0].start, len(block)) for block in run]
        return pa.concat_tables(parts)

    def _read(self, rows: range) -> pa.Table:
        overlaps = (self._bounds[:-1] < rows.stop) & (self._bounds[1:] > rows.start)
        shards = np.flatnonzero(overlaps).tolist() or [0]  # no rows, but the columns
        return pa.concat_tables([self._read_shard(shard, rows) for shard in shards])

    def _read_shard(self, shard: int, rows: range) -> pa.Table:
        start, stop = max(rows.start - self._bounds[shard], 0), rows.stop - self._bounds[shard]
        try:
            with self._files[shard].open_read() as stream:
                file = pq.ParquetFile(stream)
                sizes = [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
                bounds = np.cumsum([0, *sizes])
                groups = np.flatnonzero((bounds[:-1] < stop) & (bounds[1:] > start)).tolist()
                if not groups:
                    return file.schema_arrow.empty_table()
                table = file.read_row_groups(groups, use_threads=False)
        except (FileNotFoundError, pa.ArrowInvalid) as error:
            raise UserError(
                f"{self._files[shard]} is missing or damaged. Delete its data set's folder, "
                "and it will be prepared again."
            ) from error
        return table.slice(start - bounds[groups[0]], stop - start)


def _read_ahead[Item, Loaded](
    load: Callable[[Item], Loaded], items: Sequence[Item]
) -> Iterator[Loaded]:
    """Loads the next item in a thread while the caller works on this one."""
    with ThreadPoolExecutor(1) as pool:
        upcoming = [pool.submit(load, item) for item in items[:1]]
        for index in range(len(items)):
            upcoming += [pool.submit(load, item) for item in items[index + 1 : index + 2]]
            yield upcoming.pop(0).result()
