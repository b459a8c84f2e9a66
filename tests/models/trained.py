"""A quick recipe with which every click model learns the pair-only labels of `write_small`."""

from crossfield.pipeline.config.model import model_class
from tests.support import train_small

SIZES = {"dim": 8, "hidden": "[32]", "second_hidden": "[16]", "maps": "[8,4]", "head_dim": 4}
RATES = ("train.epochs=20", "train.eval_every=80", "train.optimizer.lr=0.01")
TABLES = "train.tables.embedding={lr: 0.1, l2: 0.001}"
EXTRAS = {
    "wide_deep": ("model.crosses=[[user,item],[place,topics]]", "model.widths.place=2"),
    "snn": ("model.dim=16", "train.tables.embedding={lr: 0.3, l2: 0.0001}", "train.epochs=30"),
    "dcn": ("model.widths.item=6",),
    "final_mlp": ("model.context=[user]",),
}


def pair_recipe(name):
    """Overrides for `train_small`."""
    keys = model_class(name).Settings.__dataclass_fields__
    sizes = [f"model.{key}={value}" for key, value in SIZES.items() if key in keys]
    return [f"model.name={name}", *sizes, *RATES, TABLES, *EXTRAS.get(name, ())]


def train_on_pairs(workdir, name, *overrides):
    return train_small(workdir, *pair_recipe(name), *overrides)
