"""The batch order."""

import dataclasses
import threading
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from crossfield.jobs.prepare import prepare
from crossfield.pipeline.config.load import load_settings
from crossfield.pipeline.data import loader
from crossfield.pipeline.data.checked import CheckedFile
from crossfield.pipeline.data.order import LANES, EpochOrder
from crossfield.pipeline.data.prepare import shards
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.storage import Location
from tests.prepare.support import small_chores

ROWS = 3001


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """In several shards of many row groups, with each row's number as its dense input."""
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
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shards, "ROW_GROUP_BYTES", 1000)
        with small_chores(4000):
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
    order = EpochOrder([1_000_003], window_rows=100_000, seed=0, epoch=0)
    read = [
        [
            row
            for index in range(order.windows)
            for block in order.blocks(index, rank, 4)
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


def test_a_row_group_is_decoded_once_but_where_two_lanes_meet(dataset, monkeypatch):
    monkeypatch.setattr(loader, "MOST_WINDOW_ROWS", 300)
    reads, read = [], CheckedFile.read
    monkeypatch.setattr(
        CheckedFile,
        "read",
        lambda self, groups: reads.append((self, *groups)) or read(self, groups),
    )
    steps(dataset, 1, 64)
    files = dataset.manifest.shards["train"]
    assert len({file for file, _ in reads}) == len(files) > 3  # each opened once
    assert len(set(reads)) == sum(-(-file.rows // file.group_rows) for file in files) > 40
    assert len(reads) < len(set(reads)) + LANES and max(Counter(reads).values()) <= 2


def test_many_requests_are_under_way_at_once(dataset, monkeypatch):
    together, read, tickets = threading.Barrier(16), CheckedFile.read, iter(range(16))

    def waiting(self, groups):
        if next(tickets, None) is not None:
            together.wait(timeout=60)
        return read(self, groups)

    monkeypatch.setattr(CheckedFile, "read", waiting)
    assert len(steps(dataset, 1, ROWS)[0]) == ROWS


@pytest.mark.parametrize("damage", ["bit", "swap", "loss"])
def test_a_damaged_shard_is_refused(dataset, tmp_path, damage):
    dataset.folder.copy_to(Location.of(tmp_path))
    files = sorted((tmp_path / "train").iterdir(), key=lambda file: file.stat().st_size)
    content = bytearray(files[-1].read_bytes())
    content[100] ^= 1
    files[-1].write_bytes(content if damage == "bit" else files[0].read_bytes())
    if damage == "loss":
        files[-1].unlink()
    with pytest.raises(UserError, match=f"{files[-1].name} is missing or damaged"):
        steps(dataclasses.replace(dataset, folder=Location.of(tmp_path)), 1, 64)
