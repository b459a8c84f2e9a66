"""The retrieval models and their losses against their papers' equations, in float64."""

import math

import pytest
import torch
from torch.nn.functional import cross_entropy, layer_norm, silu

from crossfield.models.base import Inputs
from crossfield.models.features import Features, Field
from crossfield.models.retrieval.base import ITEMS, QUERIES
from crossfield.pipeline.tasks import softmax
from tests.models.oracles import numbered
from tests.models.support import (
    assert_same_values_and_gradients,
    in_float64,
    random_inputs,
    small_model,
)
from tests.support import run_ranks

USER, ITEM = Field("user", 5, "user"), Field("item", 7, "item")
LENGTHS, LONGEST, DIM = [3, 5, 1, 0, 4, 2], 5, 4


def affine(p, name, x):
    return x @ p[f"{name}.weight"].T + p.get(f"{name}.bias", 0)


def norm(p, name, x):
    return layer_norm(x, [DIM], p[f"{name}.weight"], p[f"{name}.bias"])


def sasrec(p, x, times):
    for block in numbered(p, "blocks"):
        q, k, v = affine(block, "project", norm(block, "attention_norm", x)).chunk(3, 1)
        rows = [
            torch.cat(
                [
                    (k[: t + 1, h] @ q[t, h] / math.sqrt(2)).softmax(0) @ v[: t + 1, h]
                    for h in ([0, 1], [2, 3])
                ]
            )
            for t in range(len(x))
        ]
        x = x + torch.stack(rows)
        x = x + affine(block, "feed.2", affine(block, "feed.0", norm(block, "feed_norm", x)).relu())
    return norm(p, "norm", x)


def hstu(p, x, times):
    for unit in numbered(p, "units"):
        u, v, q, k = silu(affine(unit, "project", layer_norm(x, [DIM], eps=1e-6))).chunk(4, 1)

        def weight(i, j, h, unit=unit, q=q, k=k):
            bucket = int(math.log(max(1, times[i] - times[j])) / 0.301)
            return (
                silu(q[i, h] @ k[j, h] + unit["by_distance"][i - j] + unit["by_gap"][bucket])
                / LONGEST
            )

        rows = [
            torch.cat(
                [sum(weight(i, j, h) * v[j, h] for j in range(i + 1)) for h in ([0, 1], [2, 3])]
            )
            for i in range(len(x))
        ]
        x = x + affine(unit, "out", u * layer_norm(torch.stack(rows), [DIM], eps=1e-6))
    return x


@pytest.mark.parametrize("oracle", [sasrec, hstu])
def test_every_position_is_the_papers_and_sees_nothing_later(oracle):
    options = {"dim": DIM, "heads": 2, "max_length": LONGEST, "dropout": 0, "temperature": 0.5}
    model = in_float64(
        small_model(oracle.__name__, Features((USER, ITEM), user=USER, item=ITEM), **options)
    )
    lengths, p = torch.tensor(LENGTHS), dict(model.named_parameters())
    events = torch.randn(sum(LENGTHS), DIM, dtype=torch.float64, requires_grad=True)
    times, name = torch.randint(1, 500, [sum(LENGTHS)]).cumsum(0).double(), "@history/item"
    vectors = {("items", name): events, ("items", "@candidates"): events[:2]}
    inputs = Inputs(
        vectors,
        torch.empty(6, 0),
        {name: torch.repeat_interleave(lengths)},
        {name: lengths},
        {"@history": times[-1] - times},
    )
    states = [
        oracle(p, e * math.sqrt(DIM) + p["positions"][: len(e)].flip(0), t.tolist())
        for e, t in zip(events.split(LENGTHS), times.split(LENGTHS), strict=True)
        if len(e)
    ]
    states = [own / own.norm(dim=1, keepdim=True) for own in states]
    torch.testing.assert_close(
        model(inputs)[QUERIES][lengths > 0], torch.stack([s[-1] for s in states])
    )
    leaves = [*model.parameters(), events]
    assert_same_values_and_gradients(model.train()(inputs)[QUERIES], torch.cat(states), leaves)


def test_each_tower_reads_its_own_features():
    fields = USER, ITEM, Field("shop", 3, "shop")
    features = Features(fields, ("age", "price"), USER, ITEM, of_item=("item", "shop", "price"))
    model = in_float64(
        small_model("two_tower", features, hidden=[5], output_dim=4, temperature=0.1)
    )
    inputs, p = random_inputs(model, 4), dict(model.named_parameters())
    x, found = inputs["vectors"], model(inputs)
    for output, tower, own in (
        (QUERIES, "user", [x[:, :3], inputs.dense[:, :1]]),
        (ITEMS, "item", [x[:, 3:], inputs.dense[:, 1:]]),
    ):
        y = affine(
            p,
            f"{tower}_tower.layers.1",
            affine(p, f"{tower}_tower.layers.0.0", torch.cat(own, 1)).relu(),
        )
        assert_same_values_and_gradients(
            found[output], y / y.norm(dim=1, keepdim=True), [*p.values(), x]
        )


def test_the_softmax_in_chunks_is_cross_entropy_less_the_log_chances(monkeypatch):
    monkeypatch.setattr(softmax, "FEWEST_QUERIES", 3)
    monkeypatch.setitem(softmax.SCORES_AT_ONCE, "cpu", 1)
    queries, items = (torch.randn(n, 4, dtype=torch.float64, requires_grad=True) for n in (8, 5))
    targets, logs = torch.randint(5, [8]), torch.rand(5, dtype=torch.float64).log()
    expected = cross_entropy(queries @ items.T - logs, targets, reduction="sum")[None]
    assert_same_values_and_gradients(
        softmax.softmax_loss(queries, items, targets, logs), expected, [queries, items]
    )
    uniform, plain = (
        softmax.softmax_loss(queries, items, targets, of) for of in (0 * logs - 2, None)
    )
    torch.testing.assert_close(uniform, plain)


def gathered():
    rank = torch.distributed.get_rank()
    own = torch.full([2 * rank], float(rank), requires_grad=True)
    whole = softmax.from_all_workers(own)
    ((1 + rank) * whole.sum()).backward()
    return whole.tolist(), own.grad.tolist()


def test_gathered_rows_get_every_workers_gradient():
    assert run_ranks(gathered, 2) == [([1, 1], []), ([1, 1], [3, 3])]
