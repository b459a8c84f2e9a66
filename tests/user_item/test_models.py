"""The six models against dense float64 oracles, on values and gradients."""

from dataclasses import replace

import pytest
import torch

from crossfield.models.base import Inputs
from crossfield.models.collaborative.autorec import ASKED, AutoRecSettings, ItemAutoRec, UserAutoRec
from crossfield.models.collaborative.mf import MF, MFSettings
from crossfield.models.collaborative.ncf import (
    GMF,
    NCFMLP,
    GMFSettings,
    NeuMF,
    NeuMFSettings,
    TowerSettings,
)
from crossfield.models.features import Features, Field, RatingScale

USER, ITEM = Field("user", 6, "user"), Field("item", 9, "item")
SCALE = RatingScale(3.5, 1.25, 1.0, 5.0)
FEATURES = Features((USER, ITEM), (), USER, ITEM, SCALE)
USERS, ITEMS = torch.tensor([2, 5, 2, 3, 4, 2]), torch.tensor([8, 2, 3, 3, 7, 8])
NEUMF = NeuMFSettings(dim=3, mlp_dim=4, hidden=(5, 2), alpha=0.3)
PAIR_MODELS = [
    (MF, MFSettings(3)),
    (GMF, GMFSettings(3)),
    (NCFMLP, TowerSettings(4, (5, 2))),
    (NeuMF, NEUMF),
]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def unit_scale(model):
    for parameter in model.double().parameters():
        torch.nn.init.normal_(parameter)
    return model


def random_tables(model):
    return {
        (name, field.vocabulary): torch.randn(field.size, table.dim).double().requires_grad_()
        for name, table in model.tables.items()
        for field in table.fields
    }


def pair_inputs(model, tables, users, items):
    vectors = {
        name: torch.stack([tables[name, "user"][users], tables[name, "item"][items]], dim=1)
        for name in model.tables
    }
    return Inputs(vectors, torch.empty(len(users), 0), {})


def assert_same_values_and_gradients(outputs, expected, leaves):
    torch.testing.assert_close(outputs, expected)
    direction = torch.randn_like(expected)
    gradients = torch.autograd.grad(outputs, leaves, direction)
    torch.testing.assert_close(gradients, torch.autograd.grad(expected, leaves, direction))
    assert all(gradient.any() for gradient in gradients)


def mf_oracle(model, tables, u, i):
    dot = sum(
        a * b
        for a, b in zip(tables["vectors", "user"][u], tables["vectors", "item"][i], strict=True)
    )
    return 3.5 + 1.25 * (tables["biases", "user"][u, 0] + tables["biases", "item"][i, 0] + dot)


def product(tables, u, i):
    return tables["gmf", "user"][u] * tables["gmf", "item"][i]


def tower(model, tables, u, i):
    x = torch.cat([tables["mlp", "user"][u], tables["mlp", "item"][i]])
    for layer in model.tower[0], model.tower[2]:
        x = (layer.weight @ x + layer.bias).clamp(min=0)
    return x


def gmf_oracle(model, tables, u, i):
    return model.score.weight[0] @ product(tables, u, i) + model.score.bias


def mlp_oracle(model, tables, u, i):
    return model.score.weight[0] @ tower(model, tables, u, i) + model.score.bias


def neumf_oracle(model, tables, u, i):
    h = torch.cat([model.gmf.score.weight[0], model.mlp.score.weight[0]])
    joined = torch.cat([product(tables, u, i), tower(model.mlp, tables, u, i)])
    return h @ joined + model.gmf.score.bias + model.mlp.score.bias


ORACLES = {MF: mf_oracle, GMF: gmf_oracle, NCFMLP: mlp_oracle, NeuMF: neumf_oracle}


@pytest.mark.parametrize(("kind", "settings"), PAIR_MODELS)
def test_pair_model_equals_its_oracle(kind, settings):
    model = unit_scale(kind(FEATURES, settings))
    tables = random_tables(model)
    outputs = model(pair_inputs(model, tables, USERS, ITEMS))
    expected = [ORACLES[kind](model, tables, u, i) for u, i in zip(USERS, ITEMS, strict=True)]
    leaves = [*tables.values(), *model.parameters()]
    assert_same_values_and_gradients(outputs, torch.stack(expected), leaves)
    assert model(pair_inputs(model, tables, USERS[:0], ITEMS[:0])).shape == (0,)


@pytest.mark.parametrize(("kind", "settings"), PAIR_MODELS)
def test_score_all_is_forward_for_every_pair(kind, settings):
    model = unit_scale(kind(FEATURES, settings))
    tables, users, items = random_tables(model), torch.arange(6), torch.arange(9)
    sides = (users, 0 * users), (0 * items, items)
    grid = model.score_all(*(pair_inputs(model, tables, *side) for side in sides))
    pairs = pair_inputs(model, tables, *torch.cartesian_prod(users, items).T)
    torch.testing.assert_close(grid.flatten(), model(pairs))


def test_neumf_has_four_tables_and_starts_as_a_blend_of_its_stages():
    model = NeuMF(FEATURES, NEUMF).double()
    tables = random_tables(model)
    assert len(tables) == 4
    assert not any(table.pack for table in model.tables.values())
    stages = {name: unit_scale(stage) for name, stage in model.pretraining().items()}
    model.start_from(stages)
    inputs = pair_inputs(model, tables, USERS, ITEMS)
    blend = 0.3 * stages["gmf"](inputs) + 0.7 * stages["mlp"](inputs)
    torch.testing.assert_close(model(inputs), blend)
    assert NeuMF(FEATURES, replace(NEUMF, pretrain=False)).pretraining() == {}


@pytest.mark.parametrize(("kind", "entry"), [(ItemAutoRec, USER), (UserAutoRec, ITEM)])
def test_autorec_equals_dense_matrices_under_a_mask(kind, entry):
    model = unit_scale(kind(FEATURES, AutoRecSettings(4)))
    tables = random_tables(model)
    v, w, b = (tables[name, entry.vocabulary] for name in ("encoder", "decoder", "biases"))
    mask = torch.rand(5, entry.size) < 0.5
    mask[[0, 2, 4]] &= torch.tensor([[True], [False], [False]])  # examples with nothing to decode
    ratings = torch.randint(1, 6, mask.shape).double() * mask
    examples, ids = mask.nonzero().T.contiguous()
    pooled = torch.zeros(5, 4).double().index_add(0, examples, ratings[mask][:, None] * v[ids])
    vectors = {"encoder": pooled[:, None], ("decoder", ASKED): w[ids], ("biases", ASKED): b[ids]}
    outputs = model(Inputs(vectors, torch.empty(5, 0), {ASKED: examples}))

    # The paper's parameters, which the tables hold in standard units.
    paper_v, paper_w = v.T / 1.25, 1.25 * w
    paper_b = 3.5 + 1.25 * (b[:, 0] - w.sum(dim=1) / 2)
    dense = torch.stack([paper_w @ torch.sigmoid(paper_v @ r + model.hidden_bias) for r in ratings])
    expected = dense + paper_b
    assert_same_values_and_gradients(outputs, expected[mask], [v, w, b, model.hidden_bias])

    sides = (
        Inputs(vectors, None, {}),
        Inputs({("decoder", ASKED): w, ("biases", ASKED): b}, None, {}),
    )
    grid = model.score_all(*sides[::-1]).T if kind is ItemAutoRec else model.score_all(*sides)
    torch.testing.assert_close(grid, expected)
    nothing = {name: rows[:0] for name, rows in vectors.items()}
    assert model(Inputs(nothing, torch.empty(0, 0), {ASKED: examples[:0]})).shape == (0,)


def test_ratings_are_clipped_outside_training_only():
    model = MF(FEATURES, MFSettings(8))
    inputs = pair_inputs(model, random_tables(model), USERS, ITEMS)
    unclipped = model(inputs)
    assert unclipped.min() < 1 or unclipped.max() > 5
    torch.testing.assert_close(model.eval()(inputs), unclipped.clamp(1, 5))


def test_data_that_a_model_cannot_use_is_refused():
    with pytest.raises(ValueError, match="needs a user-item log"):
        GMF(Features((USER, ITEM)), GMFSettings())
    with pytest.raises(ValueError, match="every training rating is 1"):
        MF(replace(FEATURES, ratings=RatingScale(1, 1, 1, 1)), MFSettings())
