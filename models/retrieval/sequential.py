"""Models that read a user's items in order, and predict the next."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor, nn

from crossfield.models.base import Inputs, Table
from crossfield.models.events import Events
from crossfield.models.features import Features, SequenceField
from crossfield.models.layers import Dropout
from crossfield.models.retrieval.base import Retriever, check_temperature
from crossfield.models.retrieval.packing import Packing
from crossfield.models.settings import CheckedSettings


@dataclass(frozen=True)
class SequentialSettings(CheckedSettings):
    dim: int = 64
    """Width of each item's vector, and of every layer."""
    max_length: int = 200
    """How many of a user's newest items are read."""
    blocks: int = 2
    """Attention blocks."""
    heads: int = 1
    """Attention heads, which share the width."""
    dropout: float = 0.2
    """Share of units dropped in training."""
    temperature: float | None = None
    """Make the vectors of unit length, and divide their product by this in the loss."""
    loss: Literal["softmax", "sampled", "bce"] = "softmax"
    """`softmax` is over the catalogue. The others set `train.negatives` unseen items against each
    position: in a softmax as in HSTU's paper, or one by one as in SASRec's."""
    softmax_items: int = 4096
    """A larger catalogue is sampled down to this many items in each step of `softmax`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_temperature(self.temperature)
        if self.dim % self.heads:
            raise ValueError(f"dim={self.dim} must divide by heads={self.heads}.")


class SequentialModel(Retriever):
    """One table serves the history and the candidates. Positions count back from the newest."""

    task = "sequential"

    def __init__(self, features: Features, settings: SequentialSettings) -> None:
        super().__init__(features, settings)
        # The @ keeps these apart from the columns' names.
        self.history = SequenceField("@history", (self.item,), settings.max_length)
        self.candidates = replace(self.item, name="@candidates", pooling="none")
        fields = (*self.history.fields, self.candidates)
        self.tables = {"items": Table(fields, settings.dim, init_std=0.02)}
        self.positions = nn.Parameter(_waves(settings.max_length, settings.dim))
        self.dropout = Dropout(settings.dropout)

    def queries(self, users: Inputs) -> Tensor:
        """One for every event in training, and otherwise for every history."""
        events = users.events("items", self.history)
        states = self.states(events)
        return self.finished(states if self.training else events.last(states))

    def items(self, items: Inputs) -> Tensor:
        return self.finished(items["items", self.candidates.name])

    def states(self, events: Events) -> Tensor:
        """[N, d]: what each event and those before it say of the next."""
        width = self.settings.max_length  # in training always, so that kernels are built once
        if not (self.training or torch.compiler.is_exporting()):
            width = max([1, *events.lengths.tolist()])
        packing = Packing(events, width)
        x = events.vectors * math.sqrt(self.settings.dim)
        x = self.dropout(x + self.positions.index_select(0, events.ages))
        return packing.unpacked(self.encode(packing.packed(x), packing, events))

    def encode(self, x: Tensor, packing: Packing, events: Events) -> Tensor:
        """[R, W, d] → [R, W, d]."""
        raise NotImplementedError


def by_head(x: Tensor, heads: int) -> Tensor:
    """[R, W, d] → [R, heads, W, d / heads]."""
    return x.unflatten(2, (heads, x.shape[2] // heads)).transpose(1, 2)


def _waves(length: int, dim: int) -> Tensor:
    """Starting as sines, neighbouring positions are alike without having to learn that."""
    columns = torch.arange(dim)
    rates = (2.0 * length) ** (-(columns // 2 * 2) / dim)
    return 0.2 * torch.sin(torch.arange(length).outer(rates) + columns % 2 * math.pi / 2)
