"""The multi-task models against their papers' equations, in float64, on values and gradients."""

import math
from dataclasses import replace

import pytest
import torch

from crossfield.models.features import RatingScale, Target
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.tasks.objectives import Amount, Logistic, StandardRating, StepLoss
from tests.models.oracles import affine, mlp, numbered, score, stacked, under
from tests.models.support import (
    MIXED,
    assert_same_values_and_gradients,
    by_example,
    in_float64,
    random_inputs,
    small_model,
)

TARGETS = Target("click"), Target("buy", given="click"), Target("return", given="buy")
FEATURES = replace(MIXED, targets=TARGETS)
NAN = math.nan


def towers(p, inputs):
    own = zip(numbered(p, "towers"), inputs, strict=True)
    return torch.stack([score(tower, "1", mlp(tower, "0", x)) for tower, x in own])


def experts(p, prefix, x):
    return [mlp(p, f"{prefix}.{i}", x) for i in range(len(numbered(p, prefix)))]


def mixed(gate, x, vectors):
    weights = affine(under(gate, "w"), x).exp()
    return sum(w / weights.sum() * vector for w, vector in zip(weights, vectors, strict=True))


def shared_bottom(p, x):
    return towers(p, [mlp(p, "bottom", stacked(x))] * 3)


def mmoe(p, x):
    x = stacked(x)
    return towers(p, [mixed(gate, x, experts(p, "shared", x)) for gate in numbered(p, "gates")])


def ple(p, x):
    xs, x_shared = [stacked(x)] * 3, stacked(x)
    for level in numbered(p, "levels"):
        own = [experts(level, f"own.{k}", xs[k]) for k in range(3)]
        shared = experts(level, "shared", x_shared)
        xs = [mixed(under(level, f"gates.{k}"), xs[k], own[k] + shared) for k in range(3)]
        if gate := under(level, "shared_gate"):
            x_shared = mixed(gate, x_shared, own[0] + own[1] + own[2] + shared)
    return towers(p, xs)


def esmm(p, x):
    return towers(p, [stacked(x)] * 3)


def build(name, **options):
    return in_float64(small_model(name, FEATURES, **options))


@pytest.mark.parametrize(
    ("oracle", "options"),
    [
        (shared_bottom, {"tower": [5]}),
        (mmoe, {"tower": [5], "experts": 3}),
        (mmoe, {"tower": [], "experts": 1}),
        (ple, {"tower": [5], "levels": 1}),
        (ple, {"tower": [5], "levels": 3, "experts": 2}),
        (esmm, {}),
    ],
)
def test_model_equals_its_oracle(oracle, options):
    model = build(oracle.__name__, **options)
    inputs = random_inputs(model, rows=4)
    outputs = model(inputs)
    assert list(outputs) == [target.name for target in TARGETS]
    assert_same_values_and_gradients(
        torch.stack(list(outputs.values()), 1),
        by_example(oracle, model, inputs),
        [*model.parameters(), inputs["vectors"], inputs.dense],
    )


def test_in_one_level_a_targets_loss_leaves_the_others_experts_alone():
    model = build("ple", levels=1)
    model(random_inputs(model, rows=4))["buy"].sum().backward()
    (level,) = model.levels
    reached = [any(w.grad is not None for w in own.parameters()) for own in level.own]
    assert reached == [False, True, False]
    assert all(w.grad is not None for w in level.shared.parameters())


def labelled(**columns):
    return {name: torch.tensor(values, dtype=torch.float64) for name, values in columns.items()}


def test_esmm_is_trained_on_products_over_all_rows():
    model = build("esmm")
    inputs = random_inputs(model, rows=6)
    labels = labelled(click=[0, 1, 1, 1, 1, NAN], buy=[NAN, 0, 1, 1, NAN, NAN])
    labels |= labelled(**{"return": [NAN, NAN, 0, 1, NAN, NAN]})
    loss = StepLoss(dict.fromkeys(labels, Logistic()), labels, {"buy": 2})
    click, buy, returned = by_example(esmm, model, inputs).sigmoid().T

    def entropy(p, ys):
        return sum(-(p[row] if y else 1 - p[row]).log() for row, y in enumerate(ys))

    expected = entropy(click, [0, 1, 1, 1, 1]) / 5 + 2 * entropy(click * buy, [0, 0, 1, 1]) / 6
    expected = expected + entropy(click * buy * returned, [0, 0, 0, 1]) / 6
    leaves = [*model.parameters(), inputs["vectors"]]
    actual = model.example_losses(model(inputs), loss).mean()
    assert_same_values_and_gradients(actual, expected, leaves)


def test_esmm_needs_a_conversion():
    with pytest.raises(UserError, match="given: clicked"):
        small_model("esmm", replace(MIXED, targets=(Target("a"), Target("b"))))


def test_each_targets_loss_is_a_weighted_mean_over_the_rows_that_have_it():
    targets = Target("click"), Target("seconds", "amount"), Target("stars", "rating"), Target("no")
    model = small_model("shared_bottom", replace(MIXED, targets=targets))
    labels = labelled(click=[1, NAN, 0], seconds=[0, 30, NAN], stars=[NAN, NAN, 5], no=[NAN] * 3)
    objectives = {
        "click": Logistic(),
        "seconds": Amount(RatingScale(10, 20, 0, 1e6)),
        "stars": StandardRating(RatingScale(3, 0.5, 1, 5)),
        "no": Logistic(),
    }
    s = torch.randn(4, 3, dtype=torch.float64, requires_grad=True)
    clicks = -(s[0, 0].sigmoid().log() + (1 - s[0, 2].sigmoid()).log()) / 2
    rates = s[1, :2].exp()  # in means
    deviances = (rates[0] + 3 * (3 / rates[1]).log() - 3 + rates[1]) / 2
    expected = clicks + 3 * deviances / math.log(5) + ((3 + 0.5 * s[2, 2] - 5) / 0.5) ** 2
    loss = StepLoss(objectives, labels, {"seconds": 3})
    actual = model.example_losses(dict(zip(labels, s, strict=True)), loss).mean()
    assert_same_values_and_gradients(actual, expected, [s])


def test_an_amounts_loss_stays_finite_and_pulls_back_from_any_output():
    outputs = torch.tensor([200.0, -200.0], requires_grad=True)
    losses = Amount(RatingScale(10, 20, 0, 1000)).losses(outputs, torch.tensor([5.0, 5.0]))
    losses.sum().backward()
    assert losses.isfinite().all() and outputs.grad.sign().tolist() == [1, -1]
