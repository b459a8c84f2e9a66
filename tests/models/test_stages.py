"""Pre-training: an FM under FNN, NFM and AFM, and SNN's sampled RBM and autoencoder."""

import pytest
import torch
from torch.nn.functional import one_hot

from crossfield.models.base import Inputs
from crossfield.models.features import Bag, Features, Field
from tests.models.support import in_float64, random_inputs, small_model

SIZES = (3, 4, 2)
SMALL_FIELDS = Features(tuple(Field(f"f{i}", size, f"f{i}") for i, size in enumerate(SIZES)))
ROWS, UNITS, WIDTH = 5, sum(SIZES), 3


def test_fnn_first_layer_rebuilds_the_pretrained_fm():
    fnn = in_float64(small_model("fnn"))
    fm = in_float64(fnn.pretraining()["fm"])
    fnn.start_from({"fm": fm})
    assert fnn.tables == fm.tables
    inputs = random_inputs(fm, rows=4)
    z = fnn.first_layer(inputs)
    by_field = z[:, 1:].view(4, -1, 1 + WIDTH)
    w, v = by_field[..., 0], by_field[..., 1:]
    torch.testing.assert_close(z[:, 0] + w.sum(1) + (v @ v.mT).triu(1).sum((1, 2)), fm(inputs))


@pytest.mark.parametrize("name", ["nfm", "afm", "afm_dnn"])
def test_an_fm_start_is_optional(name):
    assert small_model(name).pretraining() == {}
    model = small_model(name, pretrain=True)
    fm = in_float64(model.pretraining()["fm"])
    model.double().start_from({"fm": fm})
    assert model.tables == fm.tables
    assert model.first_order.bias == fm.first_order.bias != 0


class CoveringStage:
    """A stage whose samples cover every field, beside the dense layer that it should equal."""

    def __init__(self, pretrain):
        snn = small_model("snn", SMALL_FIELDS, pretrain=pretrain, negatives=3)
        self.stage = in_float64(snn.pretraining()["sampled"]).train()
        bags = {f.name: Bag(torch.randint(f.size, (ROWS,))) for f in SMALL_FIELDS.fields}
        self.v = torch.cat(
            [one_hot(bags[f.name].ids, f.size) for f in SMALL_FIELDS.fields], 1
        ).double()
        sampled = self.stage.extra_ids(bags, torch.Generator().manual_seed(1))
        first_row = {"f0": 0, "f1": 3, "f2": 7}
        units = self.stage.tables["weights"].fields
        self.rows = torch.stack([sampled[u.name].ids + first_row[u.vocabulary] for u in units], 1)
        self.w = torch.randn(UNITS, WIDTH, dtype=torch.float64, requires_grad=True)
        self.a = torch.randn(UNITS, dtype=torch.float64, requires_grad=True)
        self.b = self.stage.hidden_bias

    def step(self, shape):
        """The stage's losses, the gradients of their sum, and the uniform draws that it used."""
        vectors = {"weights": self.w[self.rows], "visible_bias": self.a[self.rows, None]}
        torch.manual_seed(2)
        losses = self.stage(Inputs(vectors, torch.empty(ROWS, 0), {}))
        torch.manual_seed(2)
        draws = torch.rand(shape, dtype=torch.float64)
        return losses, torch.autograd.grad(losses.sum(), [self.w, self.a, self.b]), draws


def cross_entropy(p, v):
    return -(v * p.log() + (1 - v) * (1 - p).log()).sum(1)


def test_sampled_rbm_step_equals_dense_contrastive_divergence():
    layer = CoveringStage("rbm")
    losses, gradients, draws = layer.step((ROWS, WIDTH))
    v, w, a, b = layer.v, layer.w, layer.a, layer.b
    h = torch.sigmoid(v @ w + b)
    v2 = torch.sigmoid((draws < h).double() @ w.T + a)
    h2 = torch.sigmoid(v2 @ w + b)
    updates = v.T @ h - v2.T @ h2, (v - v2).sum(0), (h - h2).sum(0)
    torch.testing.assert_close([-gradient for gradient in gradients], list(updates))
    torch.testing.assert_close(losses, cross_entropy(v2, v))


def test_sampled_dae_step_equals_a_dense_denoising_autoencoder():
    layer = CoveringStage("dae")
    losses, gradients, draws = layer.step((ROWS, UNITS))
    v, w, a, b = layer.v, layer.w, layer.a, layer.b
    noisy = v * torch.zeros_like(v).scatter(1, layer.rows, (draws >= 0.2).double())
    assert not noisy.equal(v)
    expected = cross_entropy(torch.sigmoid(torch.sigmoid(noisy @ w + b) @ w.T + a), v)
    torch.testing.assert_close(losses, expected)
    torch.testing.assert_close(gradients, torch.autograd.grad(expected.sum(), [w, a, b]))


def sampled_units(field, bag):
    stage = small_model("snn", Features((field,))).pretraining()["sampled"]
    return list(stage.extra_ids({field.name: bag}, torch.Generator().manual_seed(0)).values())


def test_negatives_are_distinct_inactive_and_even():
    active, first, second = sampled_units(Field("f", 6, "f"), Bag(torch.full((5000,), 2)))
    assert (active.ids == 2).all() and (first.ids != second.ids).all()
    for negative in (first, second):
        expected = torch.tensor([0.2, 0.2, 0, 0.2, 0.2, 0.2])
        torch.testing.assert_close(negative.ids.bincount() / 5000, expected, atol=0.02, rtol=0)
        assert (negative.ids != 2).all()


def test_a_multi_hot_field_offers_an_active_id_and_no_active_negative():
    rows = [[1, 3, 4], [], [2], [0, 5], []] * 100
    ids = torch.tensor([i for row in rows for i in row])
    bag = Bag(ids, torch.tensor([len(row) for row in rows]))
    active, *negatives = sampled_units(Field("f", 6, "f", "mean"), bag)
    assert set(active.ids[::5].tolist()) == {1, 3, 4}
    for index, row in enumerate(rows):
        assert active.weights[index] == bool(row) == (active.ids[index] in row)
        for negative in negatives:
            assert negative.weights[index] == (bool(row) and negative.ids[index] not in row)


def test_snn_takes_the_stage_bias():
    snn = small_model("snn").double()
    stage = in_float64(snn.pretraining()["sampled"])
    snn.start_from({"sampled": stage})
    assert snn.bias.equal(stage.hidden_bias)
