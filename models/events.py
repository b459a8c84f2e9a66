"""A batch's sequences, jagged: N events in all, so that padding costs nothing until asked for."""

from typing import NamedTuple

import torch
from torch import Tensor


class Events(NamedTuple):
    """The events of B examples: example after example, and each one's oldest first."""

    vectors: Tensor  # [N, D]
    lengths: Tensor  # [B]
    examples: Tensor  # [N]: whose each event is
    gaps: Tensor  # [N]: seconds from the event to its example; without times, a count of events

    @property
    def ages(self) -> Tensor:
        """[N]: how many newer events the example has."""
        places = torch.arange(self.examples.shape[0], device=self.examples.device)
        return self.spread(self.lengths.cumsum(0) - 1) - places

    def spread(self, values: Tensor) -> Tensor:
        """[B, ...] → [N, ...]: each example's value at each of its events."""
        return values.index_select(0, self.examples)

    def total(self, values: Tensor) -> Tensor:
        """[N, ...] → [B, ...]: the sum over each example's events."""
        zeros = values.new_zeros(self.lengths.shape[0], *values.shape[1:])
        return zeros.index_add(0, self.examples, values)

    def sum(self, weights: Tensor) -> Tensor:
        """[N] → [B, D]: Σ_t w_t e_t."""
        return self.total(self.vectors * weights.to(self.vectors.dtype).unsqueeze(1))

    def mean(self) -> Tensor:
        """[B, D], and zeros for an example without events."""
        return self.total(self.vectors) / self.lengths.clamp(min=1).unsqueeze(1)

    def last(self, values: Tensor) -> Tensor:
        """[N, D] → [B, D]: at each example's newest event, and zeros if it has none."""
        values = torch.cat([values.new_zeros(1, values.shape[1]), values])
        return values.index_select(0, self.lengths.cumsum(0) * (self.lengths > 0))

    def softmax(self, scores: Tensor) -> Tensor:
        """[N] or [N, heads]: over each example's events."""
        scores = scores.to(self.vectors.dtype)
        shape = (self.lengths.shape[0], *scores.shape[1:])
        owners = self.examples if scores.dim() == 1 else self.examples[:, None].expand_as(scores)
        lowest = scores.new_full(shape, torch.finfo(scores.dtype).min)
        highest = lowest.scatter_reduce(0, owners, scores.detach(), "amax")
        powers = (scores - self.spread(highest)).exp()
        return powers / self.spread(self.total(powers))

    def padded(self, values: Tensor, length: int) -> Tensor:
        """[N, ...] → [B, length, ...], zeros first. No example may have more events than that."""
        rows = self.lengths.shape[0]
        zeros = values.new_zeros(rows * length, *values.shape[1:])
        return zeros.index_copy(0, self._places(length), values).unflatten(0, (rows, length))

    def unpadded(self, values: Tensor) -> Tensor:
        """[B, length, ...] → [N, ...]."""
        return values.flatten(0, 1).index_select(0, self._places(values.shape[1]))

    def mask(self, length: int) -> Tensor:
        """[B, length]: true where `padded` puts an event."""
        return torch.arange(length, 0, -1, device=self.lengths.device) <= self.lengths.unsqueeze(1)

    def _places(self, length: int) -> Tensor:
        return (self.examples + 1) * length - 1 - self.ages
