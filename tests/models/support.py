"""Small models with unit-scale weights, and inputs for them."""

import torch

from crossfield.models.base import Inputs
from crossfield.models.features import Features, Field
from crossfield.models.registry import MODELS, MODELS_BY_TASK
from crossfield.pipeline.config.model import build_model, model_class
from crossfield.pipeline.config.settings import ModelChoice

MULTI_TASK = [name for name in MODELS if model_class(name).several_targets]
SEQUENCE_MODELS = ["din", "dien", "bst"]
CLICK_MODELS = [
    name for name in MODELS_BY_TASK["click"] if name not in MULTI_TASK + SEQUENCE_MODELS
]
CATEGORICAL = Features(
    (
        Field("user", 5, "user"),
        Field("item", 7, "item"),
        Field("clicked", 7, "item", "mean"),
        Field("age", 4, "age"),
    )
)
MIXED = Features(CATEGORICAL.fields, dense=("age", "price"))  # age is bucketed too
SMALL = {
    "dim": 3,
    "hidden": (7, 8),
    "second_hidden": (6,),
    "gate_hidden": (6,),
    "maps": (3, 2, 2),
    "attention": 4,
    "head_dim": 2,
}


def small_model(name, features=MIXED, **options):
    keys = model_class(name).Settings.__dataclass_fields__
    sizes = {key: value for key, value in SMALL.items() if key in keys}
    torch.manual_seed(0)
    return build_model(ModelChoice(name=name, **sizes | options), features)


def in_float64(model):
    """Tiny or zero initial weights would hide a wrong term, and so would dead ReLUs."""
    for parameter in model.double().parameters():
        if parameter.dim() > 1:
            torch.nn.init.normal_(parameter, std=parameter[0].numel() ** -0.5)
        else:
            torch.nn.init.normal_(parameter, mean=0.5, std=0.5)
    return model.eval()


def random_inputs(model, rows, dtype=torch.float64):
    vectors = {}
    for name, table in model.tables.items():
        flat = (sum(map(table.width, table.fields)),)
        shape = (len(table.fields), table.dim) if table.widths is None else flat
        vectors[name] = (0.7 * torch.randn(rows, *shape, dtype=dtype)).requires_grad_()
    dense = torch.randn(rows, len(model.features.dense), dtype=dtype, requires_grad=True)
    return Inputs(vectors, dense, {})


def by_example(oracle, model, inputs):
    parameters, tensors = dict(model.named_parameters()), {**inputs.vectors, "dense": inputs.dense}
    rows = ({name: x[row] for name, x in tensors.items()} for row in range(len(inputs.dense)))
    return torch.stack([oracle(parameters, row) for row in rows])


def assert_same_values_and_gradients(actual, expected, leaves):
    torch.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-9)
    weights = torch.randn_like(actual)
    ours, theirs = (
        torch.autograd.grad(y, leaves, weights, materialize_grads=True) for y in (actual, expected)
    )
    torch.testing.assert_close(ours, theirs, rtol=1e-9, atol=1e-9)
    return ours
