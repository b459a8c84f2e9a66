"""A GRU over jagged sequences, whose update gate attention may scale."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from crossfield.models.events import Events
from crossfield.models.layers.mlp import linear
from crossfield.models.layers.permutation import permuted

# For exporting, which cannot follow a loop: [T, B, 2H], [T, B, H] and [T, B, 1] → [T, B, H].
torch.library.define(
    "crossfield::recur",
    "(Tensor gates, Tensor news, Tensor a, Tensor u_gates, Tensor u_new) -> Tensor",
)
torch.library.register_fake("crossfield::recur", lambda gates, news, *_: torch.empty_like(news))


class GRU(nn.Module):
    """[r; z] = σ(W x + U h + b);  c = tanh(W' x + r * U' h + b');  h ← (1 − a z) * h + a z * c"""

    def __init__(self, width: int, max_length: int) -> None:
        super().__init__()
        self.max_length = max_length
        self.gates, self.new = linear(width, 2 * width), linear(width, width)
        self.u_gates = nn.Parameter(nn.init.xavier_normal_(torch.empty(width, 2 * width)))
        self.u_new = nn.Parameter(nn.init.xavier_normal_(torch.empty(width, width)))

    @torch.compiler.disable
    def forward(self, events: Events, a: Tensor | None = None) -> Tensor:
        """[N, H]: the state after each event. Without `a`, [N], it is 1."""
        x = events.vectors
        a = x.new_ones(x.shape[0], 1) if a is None else a.unsqueeze(1)
        if torch.compiler.is_exporting():  # a is 0 on the padding, which so changes nothing
            parts = (self.gates(x), self.new(x), a)
            padded = (events.padded(part, self.max_length).transpose(0, 1) for part in parts)
            states = torch.ops.crossfield.recur(*padded, self.u_gates, self.u_new)
            return events.unpadded(states.transpose(0, 1))
        places, counts = _by_step(events)
        order = torch.empty_like(places).scatter_(0, places, torch.arange(len(x), device=x.device))
        with torch.autocast(x.device.type, enabled=False):
            x, a = permuted(x, 0, order, places), permuted(a, 0, order, places)
            states = _Recur.apply(self.gates(x), self.new(x), a, counts, self.u_gates, self.u_new)
        return permuted(states, 0, places, order)


def _by_step(events: Events) -> tuple[Tensor, list[int]]:
    """Each event's place when all first events come first, and how many each step has.

    Within a step the longest sequences lead, so those that go on are always the first ones.
    """
    lengths = events.lengths
    ranks = lengths.argsort(descending=True, stable=True).argsort()
    steps = events.spread(lengths) - 1 - events.ages
    counts = steps.bincount()
    return (counts.cumsum(0) - counts)[steps] + events.spread(ranks), counts.tolist()


def _views_of_steps(parts: Sequence[Tensor], counts: list[int]) -> list[tuple[Tensor, ...]]:
    """For each step, a view of each part's rows."""
    return list(zip(*(part.split(counts) for part in parts), strict=True)) if counts else []


class _Recur(torch.autograd.Function):
    """Works on one step's rows at a time, with no graph of its many small operations."""

    @staticmethod
    def forward(
        context: Any, gates: Tensor, news: Tensor, a: Tensor, counts: list[int], *weights: Tensor
    ) -> Tensor:
        (u_gates, u_new), width = weights, news.shape[1]
        gates, news = gates.clone(), news.clone()
        recalled, states, earlier = (torch.zeros_like(news) for _ in range(3))
        last = torch.zeros_like(news[: max(counts, default=0)])
        parts = gates, gates[:, :width], gates[:, width:], news, a, recalled, earlier, states
        for rz, r, z, c, own, u_h, h, state in _views_of_steps(parts, counts):
            h.copy_(last[: len(h)])
            rz.addmm_(h, u_gates).sigmoid_()
            c.addcmul_(r, torch.mm(h, u_new, out=u_h)).tanh_()
            last = torch.lerp(h, c, z * own, out=state)
        context.counts = counts
        context.save_for_backward(gates, news, a, recalled, earlier, *weights)
        return states

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        """Each gradient of a step is its state's times a slope, and all slopes are known first."""
        gates, news, a, recalled, earlier, u_gates, u_new = context.saved_tensors
        (r, z), change = gates.chunk(2, 1), news - earlier
        taken = z * a
        by_new = torch.ops.aten.tanh_backward(taken, news)
        by_gates = torch.ops.aten.sigmoid_backward(
            torch.cat([by_new * recalled, change * a], 1), gates
        )
        slopes = torch.cat([by_gates, by_new * r], 1)  # by U h and U' h
        u, to_states = torch.cat([u_gates, u_new], 1).T.contiguous(), gradients[0].clone()
        parts = to_states, to_states[:, None], slopes, slopes.unflatten(1, (3, -1)), 1 - taken
        passed = to_states[:0]
        for g, g_thrice, to_products, thirds, kept in _views_of_steps(parts, context.counts)[::-1]:
            g[: len(passed)] += passed
            thirds *= g_thrice
            passed = (g * kept).addmm_(to_products, u)
        to_u_gates, to_u_new = (earlier.T @ slopes).split([gates.shape[1], news.shape[1]], 1)
        to_a = (change.mul_(z).mul_(to_states)).sum(1, keepdim=True)
        return slopes[:, : gates.shape[1]], by_new.mul_(to_states), to_a, None, to_u_gates, to_u_new
