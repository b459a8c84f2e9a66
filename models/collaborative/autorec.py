"""AutoRec: an autoencoder of one item's ratings by all users, or one user's of all items.

Both matrices are tables, and only observed ratings are ever touched. V r is the sum of the raters'
rows, weighted by their ratings. The decoder looks up a row of W for each rating that is asked for.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from crossfield.models.base import Inputs, Table
from crossfield.models.collaborative.user_item import ASKED, RATED, Reconstructor
from crossfield.models.features import Features, Field
from crossfield.models.layers.sampled_dot import sampled_dot
from crossfield.models.settings import CheckedSettings


@dataclass(frozen=True)
class AutoRecSettings(CheckedSettings):
    dim: int = 500
    """Hidden units."""


class AutoRec(Reconstructor):
    """r' = W sigmoid(V r + μ) + b, with one output for each id that is asked for."""

    paper = "Sedhain et al., WWW 2015"
    Settings = AutoRecSettings

    def __init__(self, features: Features, settings: AutoRecSettings) -> None:
        super().__init__(features, settings)
        rated = replace(self.entry, name=RATED, pooling="weighted")
        asked = replace(self.entry, name=ASKED, pooling="none")
        self.tables = {
            "encoder": Table((rated,), settings.dim, group="encoder"),
            "decoder": Table((asked,), settings.dim, group="decoder"),
            "biases": Table((asked,), 1, init_std=0.0, group="bias"),
        }
        self.hidden_bias = nn.Parameter(torch.zeros(settings.dim))

    def encode(self, inputs: Inputs) -> Tensor:
        # Taking ½ from z only shifts b, and spares the optimizer a direction that all z share.
        encoded = inputs["encoder"].squeeze(1) / self.scale.spread
        return torch.sigmoid(encoded + self.hidden_bias) - 0.5

    def forward(self, inputs: Inputs) -> Tensor:
        decoded = sampled_dot(inputs["decoder", ASKED], self.encode(inputs), inputs.examples[ASKED])
        return self.clipped(self.rating(decoded + inputs["biases", ASKED].flatten()))

    def computed(self, field: Field) -> Callable[[Inputs], Tensor] | None:
        return self.encode if field == self.example else None

    def score_all(self, users: Inputs, items: Inputs) -> Tensor:
        examples, entries = (items, users) if self.by_item else (users, items)
        decoded = entries["decoder", ASKED] @ self.encode(examples).T + entries["biases", ASKED]
        return self.rating(decoded if self.by_item else decoded.T)


class ItemAutoRec(AutoRec):
    """r' = W sigmoid(V r + μ) + b, where r is an item's ratings."""

    by_item = True


class UserAutoRec(AutoRec):
    """r' = W sigmoid(V r + μ) + b, where r is a user's ratings."""

    by_item = False
