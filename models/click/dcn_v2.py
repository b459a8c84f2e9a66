"""DCN V2: cross layers with a weight matrix each, beside an MLP or under it."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from crossfield.models.base import Inputs, Model
from crossfield.models.click.dcn import DCNSettings
from crossfield.models.features import Features
from crossfield.models.layers import MLP, Score, linear
from crossfield.models.settings import stacked_width


@dataclass(frozen=True)
class DCNv2Settings(DCNSettings):
    rank: int | None = None
    """Factorise each cross matrix as U Vᵀ of this rank. Unset: full."""
    stacked: bool = False
    """The MLP reads the cross network's output, instead of running beside it."""


class DCNv2(Model):
    """x_{l+1} = x_0 * (W_l x_l + b_l) + x_l;  s = w·[x_L; MLP(x_0)] + b, or w·MLP(x_L) + b"""

    paper = "Wang et al., WWW 2021"
    Settings = DCNv2Settings

    def __init__(self, features: Features, settings: DCNv2Settings) -> None:
        super().__init__(features, settings)
        self.tables = {"vectors": settings.table(features.fields)}
        width, rank = stacked_width(self.tables["vectors"]) + len(features.dense), settings.rank
        self.cross = nn.ModuleList(
            nn.Sequential(linear(width, rank, bias=False), linear(rank, width))
            if rank
            else linear(width, width)
            for _ in range(settings.cross_layers)
        )
        self.deep = MLP(width, settings.hidden, settings.dropout, settings.batch_norm)
        self.deep_score = Score(self.deep.out)
        self.cross_score = None if settings.stacked else Score(width, bias=False)

    def forward(self, inputs: Inputs) -> Tensor:
        x = x0 = torch.cat([inputs["vectors"], inputs.dense], 1)
        for layer in self.cross:
            x = x0 * layer(x).to(x.dtype) + x
        if self.cross_score is None:
            return self.deep_score(self.deep(x))
        return self.cross_score(x) + self.deep_score(self.deep(x0))
