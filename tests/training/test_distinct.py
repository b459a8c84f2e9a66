"""Looking up each of a batch's ids once changes nothing but the time."""

import ctypes
import platform
from unittest.mock import Mock

import fbgemm_gpu
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from crossfield.models.base import Table
from crossfield.models.features import Bag, Field
from crossfield.pipeline.config.train import TableOptimizer
from crossfield.pipeline.embedding import distinct
from crossfield.pipeline.embedding.installation import show_the_processor_to_fbgemm
from crossfield.pipeline.embedding.layout import Pack
from crossfield.pipeline.training import network
from crossfield.pipeline.training.worker import lone_process_group
from tests.support import small_settings, train_on_ranks, train_small, write_small
from tests.training.plain_fm import train_plain_fm
from tests.training.test_steps import saved, sharded_model, weights

FIELDS = tuple(Field(name, 2**31, name) for name in "abc")
WEIGHTED_OR_LISTS = "price", "clicked", "tags", "topics"
ONE_ID_A_FIELD = [f"data.columns.{name}.role=ignored" for name in WEIGHTED_OR_LISTS]
LARGE = *ONE_ID_A_FIELD, "train.batch_size=10000", "train.warmup_steps=0"


@given(st.lists(st.integers(0, 2**31 - 1), min_size=1, max_size=300), st.integers(1, 5))
def test_spread_vectors_and_their_gradients_are_those_of_indexing(values, width):
    random = torch.Generator().manual_seed(0)
    chosen = torch.randint(len(values), (3, 6000), generator=random)
    ids, pack = torch.tensor(values).int()[chosen], Pack({"t": Table(FIELDS, 4)}, TableOptimizer())
    found = distinct.distinct_ids(pack, dict(zip("abc", map(Bag, ids), strict=True)))
    looked_up = torch.nn.utils.rnn.pad_sequence([bag.ids for bag in found.bags.values()])
    assert [sorted(bag.ids.tolist()) for bag in found.bags.values()] == [
        sorted({*own}) for own in ids.tolist()
    ]
    assert torch.equal(looked_up.flatten()[found.places], ids.T)

    vectors = torch.randn(len(looked_up), 3, width, generator=random).double().requires_grad_()
    both = distinct.spread(vectors, found.places), vectors.flatten(0, 1)[found.places]
    toward = torch.randn(both[0].shape, generator=random).double()
    torch.testing.assert_close(*both)
    torch.testing.assert_close(*(torch.autograd.grad(x, vectors, toward) for x in both))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("distinct")
    write_small(folder / "small.csv", rows=30_000)
    return folder


@pytest.mark.parametrize("sharding", ["table_wise", "row_wise", "data_parallel"])
def test_two_workers_steps_equal_plain_pytorch(folder, sharding):
    rule = "train.tables.embedding={lr: 0.05, l2: 0.02}", "train.optimizer={name: sgd, lr: 0.1}"
    settings = small_settings(folder, *LARGE, *rule, "model.name=fm", f"train.sharding={sharding}")
    with lone_process_group("cpu"):
        sharded, batches = sharded_model(settings)
    assert len(batches[0]) // 2 * len(batches[0].bags) >= distinct.FEWEST_IDS
    expected = weights(sharded)
    train_plain_fm(expected, sharded.model.features, batches, "rowwise_adagrad", 0.05, 0.02, 0.1)
    checkpoint = saved(train_on_ranks(settings, 2))
    for key, table in expected.items():
        torch.testing.assert_close(checkpoint.read_table(*key).double(), table, atol=2e-5, rtol=0)


@pytest.mark.parametrize(
    "model",
    [
        ("model={name: wide_deep, hidden: [4], crosses: [[user, item]]}",),
        ("model.name=lr", "train.tables.embedding={name: ftrl, lr: 0.05, l1: 0.1}"),
    ],
    ids=["flat", "ftrl"],
)
def test_tables_learn_the_same_from_distinct_ids_as_from_all(folder, monkeypatch, model):
    recipe, threads = (*LARGE, *model, "train.cpus_per_worker=2"), torch.get_num_threads()
    spread = Mock(wraps=distinct.spread)
    monkeypatch.setattr(network, "spread", spread)
    found = saved(train_small(folder, *recipe)).read_all("")
    assert spread.called
    assert torch.get_num_threads() == 2  # again, after the updates
    monkeypatch.setattr(distinct, "FEWEST_IDS", 1 << 40)
    expected = saved(train_small(folder, *recipe)).read_all("")
    torch.set_num_threads(threads)
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the flags are x86's")
def test_fbgemms_update_sees_the_instructions_that_torch_does():
    show_the_processor_to_fbgemm()
    has_avx2 = ctypes.CDLL(f"{fbgemm_gpu.__path__[0]}/fbgemm.so")[
        "_ZN6fbgemm20fbgemmHasAvx2SupportEv"
    ]
    has_avx2.restype = ctypes.c_bool
    assert has_avx2() == torch.cpu.get_capabilities()["avx2"]
