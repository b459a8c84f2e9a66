"""Dropout, batch norm and crossed ids."""

from itertools import product

import pytest
import torch

from crossfield.models.features import Bag, Field
from crossfield.models.layers import BatchNorm, Dropout
from crossfield.models.layers.crosses import MULTIPLIER, PRIME, Cross


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("share", [0.1, 0.5])
def test_dropout_drops_its_share_and_keeps_the_mean(share, dtype):
    torch.manual_seed(0)
    x = torch.ones(20001, 7, dtype=dtype, requires_grad=True)
    y = Dropout(share)(x)
    assert (y == 0).float().mean(0).tolist() == pytest.approx([share] * 7, abs=0.015)
    assert y.float().mean().item() == pytest.approx(1, abs=0.015)
    assert torch.autograd.grad(y.sum(), x)[0].equal(y)
    assert Dropout(share).eval()(x).equal(x)


def test_batch_norm_equals_torch_and_falls_back_on_one_row():
    ours, theirs, x = BatchNorm(3), torch.nn.BatchNorm1d(3), torch.randn(8, 3) + 2
    torch.testing.assert_close(ours(x), theirs(x))
    torch.testing.assert_close(ours(x[:1]), theirs.eval()(x[:1]))
    torch.testing.assert_close(ours.eval()(x), theirs(x))


def crossed(sizes, combinations, max_size):
    fields = [Field(f"f{i}", size, f"f{i}") for i, size in enumerate(sizes)]
    columns = torch.tensor(combinations, dtype=torch.int32).T
    cross = Cross(fields, max_size)
    return cross.field, cross({f.name: Bag(ids) for f, ids in zip(fields, columns, strict=True)})


def test_a_small_cross_numbers_every_combination():
    field, bag = crossed((3, 4, 5), list(product(range(3), range(4), range(5))), max_size=60)
    assert sorted(bag.ids.tolist()) == list(range(field.size))


def test_a_hashed_cross_does_not_overflow():
    largest = 2**31 - 1
    combinations = [(largest - 1, largest - 2, largest - 3), (5, 0, largest - 1)]
    _, bag = crossed((largest - 1,) * 3, combinations, max_size=1000)
    exact = [(a * (largest - 1) + b) * (largest - 1) + c for a, b, c in combinations]
    assert bag.ids.tolist() == [number * MULTIPLIER % PRIME % 1000 for number in exact]


def test_a_hashed_cross_spreads_ids_when_sizes_share_a_factor():
    _, bag = crossed((1024, 1024), [(a, 7) for a in range(512)], max_size=1024)
    assert len(bag.ids.unique()) > 350  # a random hash gives about 403


def test_a_cross_with_a_multi_hot_part_has_an_id_and_weight_for_each_value():
    cross = Cross([Field("user", 3, "user"), Field("tags", 10, "tags", "weighted")], 100)
    tags = Bag(torch.tensor([4, 9, 1]), torch.tensor([2, 0, 1]), torch.tensor([0.5, 2.0, 3.0]))
    bag = cross({"user": Bag(torch.tensor([1, 0, 2])), "tags": tags})
    assert bag.ids.tolist() == [14, 19, 21]
    assert bag.lengths.equal(tags.lengths) and bag.weights.equal(tags.weights)
    assert cross.field.pooling == "weighted"
