"""Product-based Neural Networks: products of the field vectors feed an MLP's first layer."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from crossfield.models.base import Inputs, Model, Table
from crossfield.models.features import Features
from crossfield.models.layers import MLP, Pairs, Score, linear
from crossfield.models.settings import DeepSettings


@dataclass(frozen=True)
class InnerSettings(DeepSettings):
    rank: int | None = None
    """Factorise each unit's matrix of pair weights to this rank. Unset: exact."""


class InnerProducts(nn.Module):
    """l_p[n] = Σ_{i,j} W[n,i,j] <e_i, e_j>, with one weight for both (i, j) and (j, i)."""

    def __init__(self, fields: int, units: int) -> None:
        super().__init__()
        self.pairs = Pairs(fields, diagonal=True)
        self.weigh = linear(self.pairs.count, units, bias=False)

    def forward(self, e: Tensor) -> Tensor:
        return self.weigh(self.pairs.dots(e))


class FactorisedInnerProducts(nn.Module):
    """W[n] = Σ_k θ_k θ_kᵀ, so l_p[n] = Σ_k |Σ_i θ[k,n,i] e_i|²."""

    def __init__(self, fields: int, units: int, rank: int) -> None:
        super().__init__()
        self.theta = nn.Parameter(torch.randn(rank, units, fields) / (rank * fields) ** 0.5)

    def forward(self, e: Tensor) -> Tensor:
        return torch.einsum("bid,kni->bdkn", e, self.theta).square().sum((1, 2))


class OuterProducts(nn.Module):
    """By superposition: f = Σ e_i, l_p[n] = fᵀ W[n] f."""

    def __init__(self, dim: int, units: int) -> None:
        super().__init__()
        self.weigh = linear(dim * dim, units, bias=False)

    def forward(self, e: Tensor) -> Tensor:
        f = e.sum(1)
        return self.weigh((f[:, :, None] * f[:, None, :]).flatten(1))


class PNN(Model):
    """l_1 = ReLU(W_z e + l_p + b), then ReLU layers and a linear score."""

    paper = "Qu et al., ICDM 2016"
    inner = outer = False

    def __init__(self, features: Features, settings: InnerSettings) -> None:
        super().__init__(features, settings)
        self.tables = {"vectors": Table(features.as_fields, settings.dim)}
        fields, units = len(features.as_fields), settings.hidden[0]
        deep = MLP(fields * settings.dim, settings.hidden, settings.dropout, settings.batch_norm)
        self.l_z, *later = deep
        self.later = nn.Sequential(*later, Score(deep.out))
        self.products = nn.ModuleDict()
        if self.inner and settings.rank:
            self.products["inner"] = FactorisedInnerProducts(fields, units, settings.rank)
        elif self.inner:
            self.products["inner"] = InnerProducts(fields, units)
        if self.outer:
            self.products["outer"] = OuterProducts(settings.dim, units)

    def forward(self, inputs: Inputs) -> Tensor:
        e = inputs["vectors"]
        return self.later(sum((l_p(e) for l_p in self.products.values()), self.l_z(e.flatten(1))))


class IPNN(PNN):
    """l_1 = ReLU(W_z e + Σ_{i,j} W_ij <e_i, e_j> + b)"""

    Settings = InnerSettings
    inner = True


class OPNN(PNN):
    """l_1 = ReLU(W_z e + fᵀ W f + b), where f = Σ e_i"""

    Settings = DeepSettings
    outer = True


class PNNStar(PNN):
    """l_1 = ReLU(W_z e + Σ_{i,j} W_ij <e_i, e_j> + fᵀ W' f + b)"""

    Settings = InnerSettings
    inner = outer = True
