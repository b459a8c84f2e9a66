"""xDeepFM: a Compressed Interaction Network (CIN) beside a linear model and an MLP."""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from crossfield.models.base import Inputs
from crossfield.models.click.fm import FM
from crossfield.models.features import Features
from crossfield.models.layers import MLP, Score, autocast
from crossfield.models.settings import DeepSettings


@dataclass(frozen=True)
class XDeepFMSettings(DeepSettings):
    maps: tuple[int, ...] = (16, 16)
    """Feature maps in each CIN layer."""


class CIN(nn.Module):
    """X^k_h = Σ_{i,j} W^k[h,i,j] X^{k-1}_i * e_j, each summed over d: [B, F, d] → [B, Σ maps]."""

    def __init__(self, fields: int, maps: tuple[int, ...]) -> None:
        super().__init__()
        self.w = nn.ParameterList(
            torch.randn(out, earlier, fields) / (earlier * fields) ** 0.5
            for earlier, out in pairwise((fields, *maps))
        )

    def forward(self, e: Tensor) -> Tensor:
        *inner, last = self.w
        x, sums = e, []
        maps = fields = autocast(e).transpose(0, 1).flatten(1)  # [F, B·d]: long rows vectorise
        for w in inner:  # W is applied first, so no product of every map and field is formed
            mixed = (w.mT.flatten(0, 1) @ maps).unflatten(0, (w.shape[0], w.shape[2]))
            maps = (mixed * fields).sum(1)
            x = maps.unflatten(1, (-1, e.shape[2])).transpose(0, 1)
            sums.append(x.sum(2))
        # Of the last maps only the sums are needed, and those are weighted dot products.
        return torch.cat([*sums, (x @ e.mT).flatten(1) @ last.flatten(1).T], 1)


class XDeepFM(FM):
    """s = w0 + Σ w_i x_i + w·CIN(e) + MLP(e)"""

    paper = "Lian et al., KDD 2018"
    Settings = XDeepFMSettings

    def __init__(self, features: Features, settings: XDeepFMSettings) -> None:
        super().__init__(features, settings)
        if not settings.maps:
            raise ValueError("maps needs at least one layer, as in model.maps=[16].")
        fields = len(features.as_fields)
        self.cin = CIN(fields, settings.maps)
        self.cin_score = Score(sum(settings.maps), bias=False)
        self.deep = MLP(
            fields * settings.dim, settings.hidden, settings.dropout, settings.batch_norm
        )
        self.deep_score = Score(self.deep.out, bias=False)

    def forward(self, inputs: Inputs) -> Tensor:
        e = inputs["vectors"]
        deep = self.deep_score(self.deep(e.flatten(1)))
        return self.first_order(inputs["linear"]) + self.cin_score(self.cin(e)) + deep
