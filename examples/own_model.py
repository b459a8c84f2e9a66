"""A model of your own, compared with a built-in one."""

import numpy as np
import polars as pl
import torch

import crossfield
from crossfield.models.click.fm import FM


class ScaledFM(FM):
    """An FM with a learned scale for each field."""

    def __init__(self, features, settings):
        super().__init__(features, settings)
        self.scales = torch.nn.Parameter(torch.ones(len(features.as_fields), 1))

    def forward(self, inputs):
        e = inputs["vectors"] * self.scales
        pairs = (e.sum(1).square() - e.square().sum(1)).sum(1) / 2
        return self.first_order(inputs["linear"]) + pairs


user, item, noise = np.random.default_rng(0).integers(10, size=(3, 4000))  # synthetic
rows = pl.DataFrame({"user": user, "item": item, "label": (user + item + (noise == 0)) % 2})
columns = {"label": "label", "user": "categorical", "item": "categorical"}
config = {"data": {"path": rows, "columns": columns}, "train": {"epochs": 4, "batch_size": 128}}
print(crossfield.compare(config, models=["lr", ScaledFM], seeds=1))
