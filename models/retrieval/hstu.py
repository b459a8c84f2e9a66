"""Hierarchical sequential transduction units: gated attention with no softmax."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from crossfield.models.events import Events
from crossfield.models.features import Features
from crossfield.models.layers import Dropout, linear
from crossfield.models.retrieval.packing import Packing
from crossfield.models.retrieval.sequential import SequentialModel, SequentialSettings, by_head

LAST_BUCKET, BUCKET_WIDTH = 128, 0.301  # of the logarithm of a gap in time


@dataclass(frozen=True)
class HSTUSettings(SequentialSettings):
    temperature: float | None = 0.05
    """Make the vectors of unit length, and divide their product by this in the loss."""


class Unit(nn.Module):
    """[U, V, Q, K] = SiLU(LN(X) W1); A = mask * SiLU(QKᵀ + bias) / N;
    X ← X + dropout(U * LN(AV)) W2 + b
    """

    def __init__(self, settings: HSTUSettings) -> None:
        super().__init__()
        dim, self.heads, self.length = settings.dim, settings.heads, settings.max_length
        self.norm = nn.LayerNorm(dim, eps=1e-6, elementwise_affine=False)
        self.project, self.out = linear(dim, 4 * dim, bias=False), linear(dim, dim)
        nn.init.normal_(self.project.weight, std=0.02)
        self.by_distance = nn.Parameter(torch.randn(self.length) * 0.02)
        self.by_gap = nn.Parameter(torch.randn(LAST_BUCKET + 1) * 0.02)
        self.dropout = Dropout(settings.dropout)

    def forward(self, x: Tensor, visible: Tensor, distances: Tensor, buckets: Tensor) -> Tensor:
        u, *others = functional.silu(self.project(self.norm(x))).chunk(4, 2)
        v, q, k = (by_head(y, self.heads) for y in others)
        bias = _take(self.by_distance, distances) + _take(self.by_gap, buckets)
        weights = functional.silu(q @ k.mT + bias.unsqueeze(1).to(q.dtype)) * visible
        attended = (weights @ v).transpose(1, 2).flatten(2) / self.length
        return x + self.out(self.dropout(u * self.norm(attended)))


class HSTU(SequentialModel):
    """bias_ij = P[i − j] + T[bucket(t_i − t_j)]

    The paper reads t_{i+1}. With t_i, a recommendation needs no time of request, and a held-out
    event's own time cannot flatter the metrics.
    """

    paper = "Zhai et al., ICML 2024"
    Settings = HSTUSettings

    def __init__(self, features: Features, settings: HSTUSettings) -> None:
        super().__init__(features, settings)
        self.units = nn.ModuleList(Unit(settings) for _ in range(settings.blocks))

    def encode(self, x: Tensor, packing: Packing, events: Events) -> Tensor:
        places, ago = torch.arange(packing.width, device=x.device), packing.packed(events.gaps)
        distances = (places[:, None] - places).clamp(min=0)
        gaps = (ago[:, None, :] - ago[:, :, None]).clamp(min=1)
        buckets = (gaps.log() / BUCKET_WIDTH).clamp(max=LAST_BUCKET).long()
        visible = packing.visible.unsqueeze(1)
        for unit in self.units:
            x = unit(x, visible, distances, buckets)
        return x


def _take(values: Tensor, places: Tensor) -> Tensor:
    """values[places], with a far quicker gradient."""
    return values.gather(0, places.flatten()).view_as(places)
