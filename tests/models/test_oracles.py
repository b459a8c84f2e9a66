"""Every click model against its paper's equations, in float64, on values and gradients."""

import pytest
import torch

from crossfield.pipeline.tasks.objectives import Logistic, StepLoss
from tests.models import oracles
from tests.models.support import (
    CATEGORICAL,
    CLICK_MODELS,
    MIXED,
    assert_same_values_and_gradients,
    by_example,
    in_float64,
    random_inputs,
    small_model,
)

VARIANTS = [
    ("ipnn", {"rank": 1}),
    ("ipnn", {"rank": 3}),
    ("pnn_star", {"rank": 2}),
    ("deep_crossing", {"widths": {"user": 2, "item": 5}}),
    ("wide_deep", {"crosses": [["user", "item"]], "widths": {"age": 1}}),
    ("dcn", {"widths": {"clicked": 6}}),
    ("dcn_v2", {"rank": 2}),
    ("dcn_v2", {"stacked": True}),
    ("nfm", {"hidden": []}),
    ("autoint", {"hidden": []}),
    ("xdeepfm", {"maps": [4]}),
    ("final_mlp", {"context": ["user"], "second_context": ["item", "price"]}),
]
CASES = [(name, {}) for name in CLICK_MODELS] + VARIANTS


def without_batch_norm(name, features, options):
    extra = {"batch_norm": False} if name == "nfm" else {}
    return in_float64(small_model(name, features, **extra | options))


def assert_equals_oracle(model, oracle):
    inputs = random_inputs(model, rows=5)
    learned = [*model.parameters(), *inputs.vectors.values()]
    gradients = assert_same_values_and_gradients(
        model(inputs), by_example(oracle, model, inputs), [*learned, inputs.dense]
    )
    assert all(gradient.abs().max() > 0 for gradient in gradients[:-1])


@pytest.mark.parametrize(("name", "options"), CASES, ids=str)
def test_model_equals_its_oracle(name, options):
    assert_equals_oracle(without_batch_norm(name, MIXED, options), getattr(oracles, name))


@pytest.mark.parametrize("name", ["deep_crossing", "wide_deep", "dcn", "dlrm", "snn", "fcn"])
def test_model_equals_its_oracle_without_dense_inputs(name):
    assert_equals_oracle(without_batch_norm(name, CATEGORICAL, {}), getattr(oracles, name))


def test_fcn_returns_its_branches_in_training():
    def with_branches(p, x):
        return torch.cat([oracles.fcn(p, x)[None], oracles.fcn_branches(p, x)])

    model = in_float64(small_model("fcn")).train()
    inputs = random_inputs(model, rows=5)
    assert_same_values_and_gradients(
        torch.stack(list(model(inputs).values()), 1),
        by_example(with_branches, model, inputs),
        [*model.parameters(), inputs["vectors"]],
    )


@pytest.mark.parametrize("sign", [1, -1])
def test_fcns_loss_adds_each_branch_by_how_far_it_is_behind(sign):
    model = in_float64(small_model("fcn")).train()
    inputs = random_inputs(model, rows=9)
    a, b = by_example(oracles.fcn_branches, model, inputs).T
    y = (sign * (a - b) > 0).double()  # one branch is ahead on every row

    def mean_loss(s):
        return -(y * s.sigmoid().log() + (1 - y) * (1 - s.sigmoid()).log()).mean()

    own, branches = mean_loss((a + b) / 2), [mean_loss(a), mean_loss(b)]
    weights = [max(0, branch.item() - own.item()) for branch in branches]
    assert min(weights) == 0 < max(weights)
    expected = own + weights[0] * branches[0] + weights[1] * branches[1]
    losses = model.example_losses(model(inputs), StepLoss({"label": Logistic()}, {"label": y}))
    leaves = [*model.parameters(), inputs["vectors"]]
    assert_same_values_and_gradients(losses.mean(), expected, leaves)


def test_nfm_normalises_the_bi_interaction_and_its_layers_over_the_batch():
    def normalised(x, layer):
        return (x - x.mean(0)) / (x.var(0, correction=0) + 1e-5).sqrt() * layer.weight + layer.bias

    model = in_float64(small_model("nfm", hidden=[4], pair_dropout=0)).train()
    inputs = random_inputs(model, rows=6)
    e = inputs["vectors"]
    bi = sum(e[:, i] * e[:, j] for j in range(e.shape[1]) for i in range(j))
    weigh, norm, _ = model.deep
    hidden = normalised(normalised(bi, model.batch_norm) @ weigh.weight.T, norm).relu()
    expected = by_example(oracles.lr, model, inputs) + hidden @ model.h.weight[0]
    assert_same_values_and_gradients(model(inputs), expected, [e, *model.parameters()])


def test_nfm_without_layers_is_an_fm():
    model = without_batch_norm("nfm", MIXED, {"hidden": []})
    torch.nn.init.ones_(model.h.weight)
    inputs = random_inputs(model, rows=3)
    torch.testing.assert_close(model(inputs), by_example(oracles.fm, model, inputs))


def test_afm_with_even_attention_starts_as_an_fm():
    model = small_model("afm").double()
    torch.nn.init.zeros_(model.h.weight)
    inputs = random_inputs(model, rows=3)
    torch.testing.assert_close(model(inputs), by_example(oracles.fm, model, inputs))


def test_afm_regularises_its_attention_matrix_only():
    model = small_model("afm")
    assert [id(weight) for weight in model.regularised()] == [id(model.w.weight)]
