"""Whole-table L2 on half-precision tables, which only GPUs use."""

import pytest
import torch

from crossfield.pipeline.embedding.decay import _shrink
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
