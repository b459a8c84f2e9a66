"""The batch order."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from crossfield.jobs.prepare import prepare
from crossfield.pipeline.config.load import load_settings
from crossfield.pipeline.data import loader
from crossfield.pipeline.data.order import EpochOrder

ROWS = 3001


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """In several files, with each row's number as its dense input."""
    folder = tmp_path_factory.mktemp("order")
    (folder / "log").mkdir()
    for part, numbers in enumerate(np.split(np.arange(ROWS), [7, 1500, 2900])):
        lines = (f"{n % 2},{n},{'|'.join('abc'[: n % 4])}" for n in numbers)
        (folder / "log" / f"{part}.csv").write_text("label,number,bag\n" + "\n".join(lines))
    columns = {"label": "label", "number": {"role": "dense", "scale": "none"}, "bag": "multi_hot"}
    data = {
        "path": str(folder / "log"),
        "columns": columns,
        "valid_fraction": 0,
        "test_fraction": 0,
    }
    return prepare(load_settings({"workdir": str(folder), "data": data})).dataset


def steps(dataset, workers, batch_size, epoch=0, first_step=0):
    """The row numbers of each step, over all ranks."""
    ranks = [
        loader.Loader(dataset, "train", rank, workers).shuffled(batch_size, 1, epoch, first_step)
        for rank in range(workers)
    ]
    found = []
    for batches in zip(*ranks, strict=True):
        numbers = torch.cat([batch.dense[:, 0] for batch in batches]).int()
        assert torch.equal(torch.cat([batch.bags["bag"].lengths for batch in batches]), numbers % 4)
        assert {batch.global_rows for batch in batches} == {len(numbers)}
        found.append(sorted(numbers.tolist()))
    return found


@given(
    workers=st.integers(2, 5),
    batch_size=st.sampled_from([50, 64, 1000, 1500, 3000, 5000]),
    window=st.sampled_from([700, 1 << 20]),
    skipped=st.floats(0, 1, exclude_max=True),
)
def test_batches_depend_on_neither_workers_nor_the_starting_step(
    dataset, workers, batch_size, window, skipped
):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loader, "MOST_WINDOW_ROWS", window)
        alone = steps(dataset, 1, batch_size)
        first = int(skipped * len(alone))
        assert steps(dataset, workers, batch_size, first_step=first) == alone[first:]
    assert sorted(row for step in alone for row in step) == list(range(ROWS))
    assert {len(step) for step in alone[:-1]} <= {batch_size}


def test_a_batch_draws_on_the_whole_file_and_differs_by_epoch(dataset):
    first, second = (steps(dataset, 1, 128, epoch)[0] for epoch in (0, 1))
    assert np.histogram(first, bins=8, range=(0, ROWS))[0].min() >= 8
    assert len(set(first) & set(second)) < 20


def test_each_rank_reads_only_its_share():
    order = EpochOrder(rows=1_000_003, window_rows=100_000, seed=0, epoch=0)
    read = [
        [
            row
            for index in range(order.windows)
            for block in order.window(index, rank, 4).blocks
            for row in block
        ]
        for rank in range(4)
    ]
    assert sorted(row for rows in read for row in rows) == list(range(1_000_003))
    assert max(map(len, read)) - min(map(len, read)) <= 1


@pytest.mark.parametrize(("workers", "rows"), [(1, 4096), (3, 1000), (64, 47)])
def test_evaluation_reads_every_row_once_in_equally_many_steps(dataset, workers, rows):
    ranks = [
        list(loader.Loader(dataset, "train", r, workers).in_order(rows)) for r in range(workers)
    ]
    assert len({len(batches) for batches in ranks}) == 1
    numbers = torch.cat([batch.dense[:, 0] for batches in ranks for batch in batches])
    assert numbers.tolist() == list(range(ROWS))
