"""Checkpoints of plain tensors: their files, their requests, and what can go wrong."""

import errno
import io
import json
import os
import pickle
import time
import zlib
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from safetensors.torch import load_file

from crossfield.pipeline.checkpoints import reading, together, version_1, writing
from crossfield.pipeline.checkpoints.checkpoint import Checkpoint, Progress
from crossfield.pipeline.checkpoints.regions import Region
from crossfield.pipeline.checkpoints.store import (
    best_checkpoint,
    last_whole_checkpoint,
    save_checkpoint,
)
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.events import ignore
from crossfield.pipeline.storage import Location
from crossfield.pipeline.training.worker import lone_process_group
from tests.formats.readings import unpacked
from tests.support import run_ranks

TENSORS = {
    "table/vectors/a": torch.arange(900.0).view(150, 6),
    "table/vectors/b": -torch.arange(42.0).view(7, 6).half(),
    "dense/odd": torch.tensor([1.5, 2.5, 3.5]).bfloat16(),
    "dense/count": torch.tensor(1 << 40),
    "dense/mask": torch.tensor([True, False, True]),
    "dense/bias": torch.tensor(0.25),
}


def wholes(tensors):
    return [Region.whole(key, tensor) for key, tensor in tensors.items()]


@pytest.fixture
def group():
    with lone_process_group("cpu"):
        yield


def save_by_columns_and_load_by_rows(folder):
    writing.FILE_BYTES = reading.REQUEST_BYTES = 500
    rank, (key, table), *shared = dist.get_rank(), *TENSORS.items()
    own = Region(key, (150, 6), (0, 2 * rank), table[:, 2 * rank : 2 * rank + 2])
    save_checkpoint(folder, [own, *wholes(dict(shared))], Progress(step=1))
    rows = torch.full((55, 6), -1.0)  # of a table that has grown to 165
    best_checkpoint(folder, shared=True).read_into([Region(key, (165, 6), (55 * rank, 0), rows)])
    return rows


def test_each_value_is_saved_once_in_small_files_and_loads_under_any_sharding(tmp_path):
    rows = run_ranks(save_by_columns_and_load_by_rows, 3, Location.of(tmp_path))
    grown = torch.cat([TENSORS["table/vectors/a"], torch.full((15, 6), -1.0)])
    assert torch.equal(torch.cat(rows), grown)
    checkpoint = best_checkpoint(Location.of(tmp_path))
    torch.testing.assert_close(checkpoint.read_all(""), TENSORS, atol=0, rtol=0)
    stacked = torch.cat([TENSORS["table/vectors/b"], TENSORS["table/vectors/a"]])
    assert torch.equal(checkpoint.read_stacked("vectors", ["b", "a"], range(5, 99)), stacked[5:99])

    files = {file for file in tmp_path.glob("*/*") if file.suffix != ".json"}
    sizes = [sum(tensor.nbytes for tensor in load_file(file).values()) for file in files]
    assert max(sizes) <= 500 and sum(sizes) == sum(t.nbytes for t in TENSORS.values())


def test_requests_on_s3_do_not_grow_with_the_tensors(bucket, group, caplog):
    tensors = {f"table/vectors/{n}": torch.full((n + 1, 4), float(n)) for n in range(200)}
    save_checkpoint(bucket / "main", wholes(tensors), Progress(step=1))
    loaded = {key: torch.empty_like(tensor) for key, tensor in tensors.items()}
    caplog.clear()
    with caplog.at_level("INFO", "werkzeug"):
        Checkpoint(bucket / "main/step-0000000001").read_into(wholes(loaded))
    torch.testing.assert_close(loaded, tensors, atol=0, rtol=0)
    assert 0 < sum("safetensors" in line for line in caplog.messages) <= 2


def wait_for_a_slow_rank():
    together.SECONDS_BETWEEN_MEETINGS = 0.1
    dist.barrier()
    dist.group.WORLD.set_timeout(timedelta(seconds=3))
    steps = together.together(time.sleep(0.1) for _ in range(40 * dist.get_rank()))
    return len(steps)


def test_ranks_wait_for_a_slow_one_beyond_the_groups_timeout():
    assert run_ranks(wait_for_a_slow_rank, 2) == [0, 40]


def save_on_a_full_disk(folder):
    rank, open_write = dist.get_rank(), Location.open_write
    regions = wholes({f"dense/{rank}": torch.ones(3)})
    save_checkpoint(folder, regions, Progress(step=1))
    messages = []
    for refused in ("rank1", "checkpoint.json"):

        def write(file, refused=refused):
            if refused in file.name:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return open_write(file)

        Location.open_write = write
        with pytest.raises(UserError) as error:
            save_checkpoint(folder, regions, Progress(step=2))
        messages.append(str(error.value))
    return messages


def test_a_full_disk_is_named_on_every_rank_and_the_earlier_checkpoint_stays(tmp_path):
    messages = run_ranks(save_on_a_full_disk, 2, Location.of(tmp_path))
    assert all("disk is full" in text and "resume" in text for rank in messages for text in rank)
    assert [folder.name for folder in tmp_path.iterdir()] == ["step-0000000001"]
    assert best_checkpoint(Location.of(tmp_path)).record.progress.step == 1


def test_a_later_releases_checkpoint_is_not_removed_as_damaged(tmp_path, group):
    for step in (1, 2):
        save_checkpoint(Location.of(tmp_path), wholes(TENSORS), Progress(step=step))
    record = tmp_path / "step-0000000002/checkpoint.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format_version": 99}))
    with pytest.raises(UserError, match="Upgrade Crossfield"):
        last_whole_checkpoint(Location.of(tmp_path), ignore)
    assert record.exists()


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("place", ["index", "chunk"])
def test_a_version_1_pickle_cannot_run_code(tmp_path, place):
    run = unpacked(Path(__file__).parents[1] / "formats/v1.zip", tmp_path) / "runs/clicks"
    folder = best_checkpoint(Location.of(run / "checkpoints/main")).folder
    marker = tmp_path / "ran"
    if place == "index":
        name, content = version_1.METADATA, pickle.dumps(MakesFolder(marker))
    else:
        chunks = (c for saved in version_1.read_index(folder).values() for c in saved.chunks)
        name, offset, length, *_ = max(chunks, key=lambda chunk: chunk.length)
        torch.save(MakesFolder(marker), saved := io.BytesIO(), _use_new_zipfile_serialization=False)
        content = bytearray((folder / name).read_bytes())
        content[offset : offset + length] = saved.getvalue().ljust(length)
    (folder / name).write_bytes(bytes(content))
    record = json.loads((folder / "checkpoint.json").read_bytes())
    record["checksums"][name] = zlib.crc32(content)
    (folder / "checkpoint.json").write_bytes(json.dumps(record).encode())
    with pytest.raises(UserError, match="not safe"):
        best_checkpoint(folder.parent).read_all("")
    assert not marker.exists()
