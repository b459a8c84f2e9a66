"""Attentional Factorization Machine: attention weighs each pair's element-wise product."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from crossfield.models.base import Inputs
from crossfield.models.click.fm import FM
from crossfield.models.features import Features
from crossfield.models.layers import MLP, Dropout, Pairs, Score, linear
from crossfield.models.settings import DeepSettings, VectorSettings


@dataclass(frozen=True)
class AFMSettings(VectorSettings):
    attention: int = 16
    """Width of the attention network."""
    pair_dropout: float = 0.0
    """Share of the pair products' entries dropped in training."""
    pretrain: bool = False
    """Start from an FM, trained as the stage `fm`."""


@dataclass(frozen=True)
class AFMDNNSettings(AFMSettings, DeepSettings):
    hidden: tuple[int, ...] = (128, 128)
    """Widths of the hidden layers."""


class AFM(FM):
    """c_ij = e_i * e_j;  a = softmax(h·ReLU(W c_ij + b));  s = w0 + Σ w_i x_i + p·Σ a_ij c_ij"""

    paper = "Xiao et al., IJCAI 2017"
    Settings: ClassVar[Any] = AFMSettings

    def __init__(self, features: Features, settings: AFMSettings) -> None:
        super().__init__(features, settings)
        self.pretrain = settings.pretrain
        self.pairs = Pairs(len(features.as_fields))
        self.w = linear(settings.dim, settings.attention)
        self.h = linear(settings.attention, 1, bias=False)
        self.dropout = Dropout(settings.pair_dropout)
        self.p = self.projection()

    def projection(self) -> nn.Module:
        p = Score(self.settings.dim, bias=False)
        nn.init.constant_(p.weight, self.pairs.count)  # under even attention, this is an FM
        return p

    def attention(self, c: Tensor) -> Tensor:
        """A softmax over the pairs: [d, P, B] → [P, B]."""
        hidden = torch.addmm(self.w.bias[:, None], self.w.weight, c.flatten(1)).relu()
        return (self.h.weight @ hidden).view(c.shape[1:]).softmax(0)

    def forward(self, inputs: Inputs) -> Tensor:
        c = self.pairs.products(inputs["vectors"])
        pooled = (self.attention(c).to(c.dtype) * c).sum(1).T
        return self.first_order(inputs["linear"]) + self.p(self.dropout(pooled))

    def pair_attention(self, inputs: Inputs) -> dict[tuple[str, str], Tensor]:
        """For `crossfield inspect`: each pair of fields' share in each example, [B]."""
        pairs = combinations([field.name for field in self.features.as_fields], 2)
        return dict(zip(pairs, self.attention(self.pairs.products(inputs["vectors"])), strict=True))

    def regularised(self) -> Iterator[nn.Parameter]:
        yield self.get_parameter("w.weight")


class AFMDNN(AFM):
    """s = w0 + Σ w_i x_i + MLP(Σ a_ij c_ij), with AFM's attention"""

    paper = "AFM with an MLP in place of p; in no paper"
    Settings = AFMDNNSettings

    def projection(self) -> nn.Module:
        settings = self.settings
        deep = MLP(settings.dim, settings.hidden, settings.dropout, settings.batch_norm)
        deep.get_parameter("0.weight").data *= self.pairs.count  # the input is a mean over pairs
        return nn.Sequential(deep, Score(deep.out, bias=False))
