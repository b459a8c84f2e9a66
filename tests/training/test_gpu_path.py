"""As much of what GPU workers do as CPUs can run: no streams, no NCCL and no cache."""

import itertools
from unittest import mock

import pytest
import torch

from crossfield.jobs.prepare import prepare
from crossfield.pipeline.data.loader import Loader
from crossfield.pipeline.training.sharded_model import ShardedModel
from crossfield.pipeline.training.worker import Worker
from tests.support import (
    run_ranks,
    sharded_for_steps,
    small_settings,
    train_on_ranks,
    train_small,
    trainer_scores,
)

STEPS = 4


def test_the_overlapping_pipeline_trains_like_the_plain_step(tmp_path, monkeypatch):
    """CUDA runs use it. On a CPU it has no streams, but traces and reads ahead all the same."""
    overrides = ["model.name=wide_deep", "train.epochs=2", "train.eval_every=5", "train.patience=9"]
    plain = train_small(tmp_path, *overrides)
    pipelined_modules = []
    train_step = ShardedModel.train_step

    def noting(self, *arguments):
        loss = train_step(self, *arguments)
        pipelined_modules.append(len(self._pipeline._pipelined_modules))
        return loss

    monkeypatch.setattr(ShardedModel, "_overlaps", lambda self: True)
    monkeypatch.setattr(ShardedModel, "train_step", noting)
    overlapped = train_small(tmp_path, *overrides)
    assert pipelined_modules == [2] * plain["steps"]
    assert (trainer_scores(overlapped["run"]) == trainer_scores(plain["run"])).all()


def scores_after_steps(settings, dataset, overlaps):
    worker = Worker.of_group(torch.device("cpu"), threads=1)
    torch.manual_seed(0)
    with mock.patch.object(ShardedModel, "_overlaps", return_value=overlaps):
        sharded = sharded_for_steps(settings, dataset, worker)
    loader = Loader(dataset, "train", worker.rank, worker.count)
    batches = list(itertools.islice(loader.shuffled(settings.train.batch_size, 0, 0, 0), STEPS))
    feeds = map(sharded.feed, batches)
    for step in range(STEPS):
        sharded.train_step(feeds, step + 1, 1.0)
    sharded.set_training(False)
    return sharded.score(batches[0])["label"]


def plain_then_narrowed(plain, narrowed, dataset):
    expected = scores_after_steps(plain, dataset, overlaps=False)
    return expected, [scores_after_steps(s, dataset, overlaps=True) for s in (plain, *narrowed)]


@pytest.mark.parametrize("sharding", ["table_wise", "row_wise"])
def test_two_ranks_overlap_exactly_and_lose_only_precision_to_narrow_types(tmp_path, sharding):
    base = "model.name=fm", f"train.sharding={sharding}", "train.tables.embedding.l2=0.01"
    plain = small_settings(tmp_path, *base)
    options = "train.cuda.fp16_tables=true", "train.cuda.all_to_all=bf16"
    narrowed = [small_settings(tmp_path, *base, option) for option in options]
    by_rank = run_ranks(plain_then_narrowed, 2, plain, narrowed, prepare(plain).dataset)
    for expected, (overlapped, *rounded) in by_rank:
        assert torch.equal(overlapped, expected)
        for scores in rounded:
            assert 0 < (scores - expected).abs().max() < 0.05 * expected.std()


def test_gpu_settings_are_refused_on_the_cpus_of_torchrun_too(tmp_path):
    with pytest.raises(AssertionError, match=r"UserError: train\.cuda settings have no effect"):
        train_on_ranks(small_settings(tmp_path, "train.cuda.fp16_tables=true"), 1)
    assert not (tmp_path / "runs").exists()
