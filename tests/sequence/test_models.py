"""DIN, DIEN and BST against their papers' equations, one example at a time and in float64."""

import math

import pytest
import torch

from crossfield.models.base import Inputs, named_outputs
from crossfield.models.features import Features, Field, SequenceField
from crossfield.models.layers.attention import Dice
from crossfield.models.sequence.dien import AUXILIARY
from crossfield.pipeline.errors import UserError
from tests.models.oracles import under
from tests.models.support import MIXED, assert_same_values_and_gradients, in_float64, small_model

USER, ITEM, SHOP = Field("user", 5, "user"), Field("item", 7, "item"), Field("shop", 4, "shop")
RECENT = SequenceField("recent", (ITEM, SHOP), 6)
FEATURES = Features((USER, ITEM, SHOP, *RECENT.means), ("price",), sequences=(RECENT,))
LENGTHS = [3, 0, 6, 1, 3]


def build(name, **options):
    options = {"attention": [4]} | options if name == "din" else options
    return in_float64(small_model(name, FEATURES, **options))


def inputs_of(model, lengths=LENGTHS):
    def leaf(*shape):
        return torch.randn(*shape, dtype=torch.float64, requires_grad=True)

    lengths, vectors = torch.tensor(lengths, dtype=torch.long), {}
    for name, table in model.tables.items():
        shape = (len(table.pooled), table.dim)
        vectors[name] = leaf(len(lengths), *(shape if table.widths is None else [math.prod(shape)]))
        vectors |= {(name, f.name): leaf(int(lengths.sum()), table.dim) for f in table.unpooled}
    names = [field.name for field in RECENT.fields]
    examples, gaps = (
        torch.repeat_interleave(lengths),
        {"recent": 99 * torch.rand(int(lengths.sum()))},
    )
    return Inputs(
        vectors,
        leaf(len(lengths), 1),
        dict.fromkeys(names, examples),
        dict.fromkeys(names, lengths),
        gaps,
    )


def examples_of(inputs):
    """Each one's events, their gaps, q and x."""
    events = torch.cat([inputs["vectors", field.name] for field in RECENT.fields], 1).split(LENGTHS)
    each = zip(
        events,
        inputs.gaps["recent"].split(LENGTHS),
        inputs["vectors"].flatten(1),
        inputs.dense,
        strict=True,
    )
    return [(list(e), gaps.tolist(), x[3:9], torch.cat([x, dense])) for e, gaps, x, dense in each]


def dense(p, name, x):
    return p[f"{name}.weight"] @ x + p.get(f"{name}.bias", 0)


def dice(p, name, z):
    """With the running statistics as they start: mean 0 and variance 1."""
    chance = torch.sigmoid(z / math.sqrt(1 + 1e-8))
    return chance * z + (1 - chance) * p[f"{name}.alpha"] * z


def top(p, x):
    x = dice(p, "deep.3", dense(p, "deep.2", dice(p, "deep.1", dense(p, "deep.0", x))))
    return dense(p, "score", x)[0]


def softmax(scores):
    return [score.exp() / sum(other.exp() for other in scores) for score in scores]


def weights_of(p, events, q):
    hidden = [dice(p, "rest.0", dense(p, "first", torch.cat([e, q, e - q, e * q]))) for e in events]
    return [dense(p, "rest.2", z)[0] for z in hidden]


def din(p, events, gaps, q, x, normalise=list):
    weights = normalise(weights_of(under(p, "attention.0"), events, q))
    return top(p, torch.cat([sum((w * e for w, e in zip(weights, events, strict=True)), 0 * q), x]))


def din_with_softmax(*arguments):
    return din(*arguments, normalise=softmax)


def gru(p, xs, shares):
    h, states = torch.zeros(6, dtype=torch.float64), []
    for x, a in zip(xs, shares, strict=True):
        r, z = torch.sigmoid(dense(p, "gates", x) + h @ p["u_gates"]).chunk(2)
        c = torch.tanh(dense(p, "new", x) + r * (h @ p["u_new"]))
        states.append(h := (1 - a * z) * h + a * z * c)
    return states


def dien(p, events, gaps, q, x):
    own = under(p, "evolutions.0")
    hs = gru(under(own, "extract"), events, [1] * len(events))
    gs = gru(under(own, "evolve"), hs, softmax([h @ dense(own, "w", q) for h in hs]))
    return top(p, torch.cat([gs[-1] if gs else 0 * q, x]))


def norm(p, name, x):
    return (x - x.mean()) / (x.var(correction=0) + 1e-5).sqrt() * p[f"{name}.weight"] + p[
        f"{name}.bias"
    ]


def leaky(x):
    return torch.maximum(x, 0.01 * x)


def bst(p, events, gaps, q, x):
    """The whole block, of which the candidate's row is the last."""
    own = under(p, "blocks.0")
    each = zip([*events, q], [*gaps, 0], strict=True)
    tokens = torch.stack([torch.cat([e, own["gaps"][int(math.log2(1 + gap))]]) for e, gap in each])
    heads = zip(*((tokens @ own[f"{w}.weight"].T).split(2, 1) for w in "qkv"), strict=True)
    attended = torch.cat([(Q @ K.T / math.sqrt(2)).softmax(1) @ V for Q, K, V in heads], 1)
    s = norm(own, "first_norm", tokens[-1] + dense(own, "out", attended[-1]))
    f = norm(own, "second_norm", s + dense(own, "feed.2", leaky(dense(own, "feed.0", s))))
    return dense(
        p, "score", leaky(dense(p, "deep.2", leaky(dense(p, "deep.0", torch.cat([f, x])))))
    )[0]


def leaves(model, inputs):
    return [*model.parameters(), *inputs.vectors.values(), inputs.dense]


@pytest.mark.parametrize(
    ("name", "oracle", "options"),
    [
        ("din", din, {"softmax": False}),
        ("din", din_with_softmax, {"softmax": True}),
        ("dien", dien, {}),
        ("bst", bst, {}),
    ],
)
def test_values_and_gradients_are_the_papers(name, oracle, options):
    model = build(name, **options)
    inputs, p = inputs_of(model), dict(model.named_parameters())
    expected = torch.stack([oracle(p, *example) for example in examples_of(inputs)])
    assert_same_values_and_gradients(
        named_outputs(model, inputs)["label"], expected, leaves(model, inputs)
    )


def test_diens_auxiliary_loss_pairs_each_state_with_the_next_event():
    model = build("dien").train()
    inputs, p = inputs_of(model), under(dict(model.named_parameters()), "evolutions.0.extract")
    every, expected, place = [e for events, *_ in examples_of(inputs) for e in events], [], 0
    for events, *_ in examples_of(inputs):
        total = 0 * inputs.dense.sum()
        for t, h in enumerate(gru(p, events, [1] * len(events))[:-1]):
            other = every[place + t - len(every) // 2]
            total = total - (h @ events[t + 1]).sigmoid().log() - (1 - (h @ other).sigmoid()).log()
        expected.append(total)
        place += len(events)
    assert_same_values_and_gradients(
        model(inputs)[AUXILIARY], torch.stack(expected), leaves(model, inputs)
    )


def test_dice_standardises_each_unit_over_the_batch():
    z = torch.randn(9, 3) * torch.tensor([1, 5, 0.2]) + 2
    chance = ((z - z.mean(0)) / z.std(0, correction=0)).sigmoid()
    torch.testing.assert_close(Dice(3)(z), chance * z)


def test_attend_puts_the_weighted_sum_where_the_mean_was():
    model = build("deepfm", attend="din")
    inputs, rows = inputs_of(model), []
    p = under(dict(model.named_parameters()), "attention.0")
    weights = [softmax(weights_of(p, events, q)) for events, _, q, _ in examples_of(inputs)]
    for name in ("vectors", "linear"):
        sums = [
            torch.stack(
                [
                    sum(map(torch.mul, w, own, strict=True), own.sum(0) * 0)
                    for w, own in zip(weights, inputs[name, f.name].split(LENGTHS), strict=True)
                ]
            )
            for f in RECENT.fields
        ]
        rows.append(torch.cat([inputs[name][:, :3], torch.stack(sums, 1), inputs[name][:, 3:]], 1))
    expected = model.inner(Inputs({"vectors": rows[0], "linear": rows[1]}, inputs.dense, {}))
    assert_same_values_and_gradients(model(inputs), expected, leaves(model, inputs))


@pytest.mark.parametrize("lengths", [[], [0, 0], [1], LENGTHS], ids=str)
@pytest.mark.parametrize("name", ["din", "dien", "bst"])
def test_any_batch_trains_under_bf16(name, lengths):
    model = build(name).float().train()
    own = inputs_of(model, lengths)
    vectors = {key: value.float() for key, value in own.vectors.items()}
    with torch.autocast("cpu", torch.bfloat16):
        outputs = named_outputs(
            model, Inputs(vectors, own.dense.float(), own.examples, own.lengths, own.gaps)
        )
    sum(output.sum() for output in outputs.values()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("options", [{"name": "dien"}, {"name": "fm", "attend": "din"}], ids=str)
def test_data_without_a_sequence_are_refused(options):
    with pytest.raises(UserError, match="needs a sequence"):
        small_model(features=MIXED, **options)
