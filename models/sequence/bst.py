"""Behavior Sequence Transformer: one transformer block over the events and the candidate."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from crossfield.models.base import Inputs
from crossfield.models.events import Events
from crossfield.models.features import Features
from crossfield.models.layers import MLP, Dropout, Score, linear
from crossfield.models.sequence.base import SequenceModel
from crossfield.models.settings import StackedSettings

GAP_BUCKETS = 64  # each twice as long as the one before


@dataclass(frozen=True)
class BSTSettings(StackedSettings):
    hidden: tuple[int, ...] = (200, 80)
    """Widths of the hidden layers."""
    heads: int = 4
    """Attention heads."""
    head_dim: int = 8
    """Width of each head."""
    gap_dim: int = 8
    """Width of the vector for an event's distance in time."""


class Block(nn.Module):
    """S = LN(E + dropout(attention(E)));  F = LN(S + dropout(W2 LeakyReLU(W1 S + b1) + b2))

    Only the candidate's row of F is read, so only that row is computed, and nothing is padded.
    """

    def __init__(self, width: int, settings: BSTSettings) -> None:
        super().__init__()
        width += settings.gap_dim
        self.heads, inner = (settings.heads, settings.head_dim), settings.heads * settings.head_dim
        self.gaps = nn.Parameter(0.01 * torch.randn(GAP_BUCKETS, settings.gap_dim))
        self.q, self.k, self.v = (linear(width, inner, bias=False) for _ in range(3))
        self.out, self.dropout = linear(inner, width, bias=False), Dropout(settings.dropout)
        self.feed = nn.Sequential(linear(width, width), nn.LeakyReLU(), linear(width, width))
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, events: Events, q: Tensor) -> Tensor:
        buckets = torch.log2(1 + events.gaps).clamp(0, GAP_BUCKETS - 1).long()
        own = torch.cat([q, self.gaps[0].expand(q.shape[0], -1)], 1)
        tokens = torch.cat(
            [torch.cat([events.vectors, self.gaps.index_select(0, buckets)], 1), own]
        )
        rows = torch.arange(q.shape[0], device=q.device)
        both = events._replace(vectors=tokens, examples=torch.cat([events.examples, rows]))
        keys, values = (w(tokens).unflatten(1, self.heads) for w in (self.k, self.v))
        queries = both.spread(self.q(own) * self.heads[1] ** -0.5).unflatten(1, self.heads)
        shares = both.softmax((queries * keys).sum(2))
        attended = both.total((shares.unsqueeze(2) * values).flatten(1))
        s = self.first_norm(own + self.dropout(self.out(attended)))
        return self.second_norm(s + self.dropout(self.feed(s)))


class BST(SequenceModel):
    """s = MLP([F; x]), from tokens [e_t; vector of its time gap] and the candidate's"""

    paper = "Chen et al., DLP-KDD 2019"
    Settings = BSTSettings

    def __init__(self, features: Features, settings: BSTSettings) -> None:
        super().__init__(features, settings)
        self.blocks = nn.ModuleList(Block(width, settings) for width in self.widths)
        width = sum(width + settings.gap_dim for width in self.widths) + self.x_width
        self.deep = MLP(width, settings.hidden, settings.dropout, settings.batch_norm, nn.LeakyReLU)
        self.score = Score(self.deep.out)

    def forward(self, inputs: Inputs) -> Tensor:
        each = zip(self.blocks, self.histories(inputs), strict=True)
        return self.score(self.deep(self.beside_x([block(*own) for block, own in each], inputs)))
