"""Self-attentive sequential recommendation: a causal transformer over a user's items."""

import torch
from torch import Tensor, nn

from crossfield.models.events import Events
from crossfield.models.features import Features
from crossfield.models.layers import Dropout, linear
from crossfield.models.retrieval.packing import Packing
from crossfield.models.retrieval.sequential import SequentialModel, SequentialSettings, by_head


class Block(nn.Module):
    """x ← x + dropout(g(LN(x))), for g = attention and then g = W2 ReLU(W1 · + b1) + b2."""

    def __init__(self, dim: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, Dropout(dropout)
        self.attention_norm, self.project = nn.LayerNorm(dim), linear(dim, 3 * dim, bias=False)
        self.feed_norm = nn.LayerNorm(dim)
        self.feed = nn.Sequential(linear(dim, dim), nn.ReLU(), linear(dim, dim))

    def forward(self, x: Tensor, visible: Tensor) -> Tensor:
        q, k, v = (by_head(y, self.heads) for y in self.project(self.attention_norm(x)).chunk(3, 2))
        scores = torch.where(visible, q * q.shape[3] ** -0.5 @ k.mT, -torch.inf)
        x = x + self.dropout((scores.softmax(3) @ v).transpose(1, 2).flatten(2))
        return x + self.dropout(self.feed(self.feed_norm(x)))


class SASRec(SequentialModel):
    """s = <LN(blocks(dropout(√d E + P)))_t, e_i>"""

    paper = "Kang and McAuley, ICDM 2018"
    Settings = SequentialSettings

    def __init__(self, features: Features, settings: SequentialSettings) -> None:
        super().__init__(features, settings)
        self.blocks = nn.ModuleList(
            Block(settings.dim, settings.heads, settings.dropout) for _ in range(settings.blocks)
        )
        self.norm = nn.LayerNorm(settings.dim)

    def encode(self, x: Tensor, packing: Packing, events: Events) -> Tensor:
        for block in self.blocks:
            x = block(x, packing.visible.unsqueeze(1))
        return self.norm(x)
