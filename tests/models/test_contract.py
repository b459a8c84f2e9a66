"""What the trainer and the exporter rely on, for every click model."""

from dataclasses import replace

import pytest
import torch

from crossfield.models.base import Inputs, named_outputs
from crossfield.models.features import Features, Field, Target
from crossfield.pipeline.config.model import model_class
from crossfield.pipeline.errors import UserError
from tests.models.support import (
    CATEGORICAL,
    CLICK_MODELS,
    MIXED,
    MULTI_TASK,
    random_inputs,
    small_model,
)


def stacked(model, inputs):
    return torch.stack(list(named_outputs(model, inputs).values()), 1)


def with_regularisers(name):
    keys = model_class(name).Settings.__dataclass_fields__
    options = {"batch_norm": True, "dropout": 0.3, "pair_dropout": 0.3}
    features = replace(
        MIXED, targets=(Target(), Target("buy", given="label"))[: 1 + (name in MULTI_TASK)]
    )
    return small_model(name, features, **{k: value for k, value in options.items() if k in keys})


@pytest.mark.parametrize("rows", [0, 1, 4])
@pytest.mark.parametrize("name", CLICK_MODELS + MULTI_TASK)
def test_every_parameter_gets_a_gradient_under_bf16_from_any_number_of_rows(name, rows):
    model = with_regularisers(name)
    for stage in (model, *model.pretraining().values()):
        inputs = random_inputs(stage, rows, torch.float32)
        with torch.autocast("cpu", torch.bfloat16):
            outputs = stacked(stage, inputs)
        assert outputs.dtype == torch.float32 and len(outputs) == rows
        gradients = torch.autograd.grad(
            outputs.sum(), [*stage.parameters(), *inputs.vectors.values()]
        )
        assert all(gradient.isfinite().all() for gradient in gradients)
        assert all(buffer.isfinite().all() for buffer in stage.buffers())


@pytest.mark.filterwarnings("ignore:`torch.jit.trace` is deprecated")
@pytest.mark.parametrize("name", CLICK_MODELS + MULTI_TASK)
def test_a_traced_score_depends_on_its_own_row_only(name):
    """So neither dropout, batch statistics nor a fixed batch size is left in evaluation."""
    model = with_regularisers(name).eval().requires_grad_(False)
    inputs = random_inputs(model, 5, torch.float32)

    def score(vectors, dense):
        return stacked(model, Inputs(vectors, dense, {}))

    def first(rows):
        return {name: x[:rows] for name, x in inputs.vectors.items()}, inputs.dense[:rows]

    traced = torch.jit.trace(score, first(2), check_trace=False)
    torch.testing.assert_close(traced(*first(5))[:1], score(*first(1)))
    torch.testing.assert_close(traced(*first(5)), stacked(model, inputs))


@pytest.mark.parametrize("name", CLICK_MODELS + MULTI_TASK)
def test_training_forward_is_one_graph(name):
    torch.compiler.reset()
    model = with_regularisers(name)
    for stage in (model, *model.pretraining().values()):
        inputs = random_inputs(stage, 4, torch.float32)
        torch.manual_seed(1)
        compiled = torch.compile(stage, backend="eager", fullgraph=True)(inputs)
        torch.manual_seed(1)
        torch.testing.assert_close(compiled, stage(inputs))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("lr", {"dim": 4}, "Unknown setting model.dim"),
        ("fm", {"dropout": 0.1}, "Unknown setting model.dropout"),
        ("opnn", {"rank": 1}, "Unknown setting model.rank"),
        ("deepfm", {"widths": {"user": 4}}, "Unknown setting model.widths"),
        ("deepfm", {"dim": 0}, "dim must be at least 1"),
        ("deepfm", {"hidden": [8, -1]}, "hidden must be at least 1"),
        ("deepfm", {"dropout": 1}, "dropout must be at least 0 and below 1"),
        ("ipnn", {"hidden": []}, "hidden needs at least one layer"),
        ("xdeepfm", {"maps": []}, "maps needs at least one layer"),
        ("nfm", {"hidden": [], "dropout": 0.2}, "no effect without hidden layers"),
        ("autoint", {"hidden": [], "batch_norm": True}, "no effect without hidden layers"),
        ("dlrm", {"bottom": [8]}, "no dense column"),
        ("snn", {"pretrain": "rbm", "input_dropout": 0.1}, "no effect with pretrain=rbm"),
        ("dcn", {"widths": {"usr": 4}}, "usr, which is not one of: user, item"),
        ("dcn", {"widths": {"user": 0}}, "widths must be at least 1"),
        ("dcn", {"widths": {"item": 4, "clicked": 8}}, "give them one width"),
        ("wide_deep", {"cross_size": 9}, "no effect without model.crosses"),
        ("wide_deep", {"crosses": [["user"]]}, "two or more different"),
        ("wide_deep", {"crosses": [["user", "user"]]}, "two or more different"),
        ("wide_deep", {"crosses": [["user", "town"]]}, "crosses names town"),
        ("final_mlp", {"heads": 4}, "must divide by heads=4"),
        ("final_mlp", {"context": ["town"]}, "context names town"),
    ],
    ids=str,
)
def test_unusable_settings_are_refused(name, options, message):
    with pytest.raises(UserError, match=message):
        small_model(name, CATEGORICAL, **options)


@pytest.mark.parametrize("name", ["ffm", "afm", "dlrm"])
def test_a_model_of_pairs_refuses_a_single_feature(name):
    with pytest.raises(UserError, match="pairs of features"):
        small_model(name, Features((Field("user", 5, "user"),)))
