"""Whole-table L2 on half-precision and host-cached tables, which only GPUs use."""

from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from crossfield.pipeline.config.train import TableOptimizer
from crossfield.pipeline.embedding.decay import WholeTableL2, _shrink
from crossfield.pipeline.embedding.shards import Span


@pytest.mark.parametrize("state", [None, torch.ones(2000)], ids=["sgd", "adagrad"])
def test_a_decay_below_half_precision_still_acts(state):
    torch.manual_seed(0)
    start = torch.tensor([0.3, -0.02, 0.0], dtype=torch.float16)
    weight = start.repeat(2000, 1)
    for _ in range(100):
        _shrink(Span(weight, state), strength=1e-4, steps=1)
    expected = start.float() * 1.0001**-100
    torch.testing.assert_close(weight.float().mean(0), expected, rtol=3e-4, atol=0)


def test_a_host_cached_table_is_swept_far_less_often_and_owes_the_same():
    pack = SimpleNamespace(optimizer=TableOptimizer(name="sgd", lr=0.1, l2=0.1), stored=[])
    kernels = [
        SimpleNamespace(pack=pack, cached=cached, spans=[Span(torch.ones(1, 4), None)])
        for cached in (False, True)
    ]
    tables = SimpleNamespace(kernels=kernels, uncached=mock.MagicMock())
    l2 = WholeTableL2([pack], tables, batch_size=8, rows_per_epoch=8)
    for step in range(1, 101):
        l2.after_step(step, 1.0)
    assert tables.uncached.call_count == 1
    l2.settle()
    for kernel in kernels:
        torch.testing.assert_close(kernel.spans[0].weight, torch.full((1, 4), 1.01**-100))
