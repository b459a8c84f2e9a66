"""A GRU over jagged sequences, whose update gate attention may scale."""

from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

from crossfield.models.events import Events
from crossfield.models.layers.mlp import linear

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
        with torch.autocast(x.device.type, enabled=False):
            weights = self.gates.weight, self.gates.bias, self.new.weight, self.new.bias
            return _Recur.apply(x, a, places, counts, *weights, self.u_gates, self.u_new)


def _by_step(events: Events) -> tuple[Tensor, list[int]]:
    """Each event's place when all first events come first, and how many each step has.

    Within a step the longest sequences lead, so those that go on are always the first ones.
    """
    lengths = events.lengths
    ranks = lengths.argsort(descending=True, stable=True).argsort()
    steps = events.spread(lengths) - 1 - events.ages
    counts = steps.bincount()
    return (counts.cumsum(0) - counts)[steps] + events.spread(ranks), counts.tolist()


def _steps(counts: list[int]) -> list[tuple[slice, slice | None]]:
    """Each step's places, and those of the same sequences one step before."""
    starts = [0, *accumulate(counts)]
    return [
        (slice(starts[t], starts[t] + n), slice(starts[t - 1], starts[t - 1] + n) if t else None)
        for t, n in enumerate(counts)
    ]


class _Recur(torch.autograd.Function):
    """Works in place, on one step's rows at a time, with no graph of its many small operations."""

    @staticmethod
    def forward(
        context: Any, x: Tensor, a: Tensor, places: Tensor, counts: list[int], *weights: Tensor
    ) -> Tensor:
        w_gates, b_gates, w_new, b_new, u_gates, u_new = weights
        order = torch.empty_like(places).scatter_(0, places, torch.arange(len(x), device=x.device))
        x, a, width = x.index_select(0, order), a.index_select(0, order), x.shape[1]
        gates = x.new_empty(len(x), 2 * width)
        news, recalled, states = (torch.empty_like(x) for _ in range(3))
        for now, before in _steps(counts):
            h = states[before] if before else torch.zeros_like(states[now])
            rz = (
                torch.addmm(b_gates, x[now], w_gates.T, out=gates[now])
                .addmm_(h, u_gates)
                .sigmoid_()
            )
            c = torch.addmm(b_new, x[now], w_new.T, out=news[now])
            c.addcmul_(rz[:, :width], torch.mm(h, u_new, out=recalled[now])).tanh_()
            torch.lerp(h, c, rz[:, width:] * a[now], out=states[now])
        context.counts = counts
        context.save_for_backward(x, a, places, order, gates, news, recalled, states, *weights)
        return states.index_select(0, places)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        x, a, places, order, gates, news, recalled, states, *weights = context.saved_tensors
        w_gates, _, w_new, _, u_gates, u_new = weights
        to_weights = to_w_gates, to_b_gates, to_w_new, to_b_new, to_u_gates, to_u_new = [
            *map(torch.zeros_like, weights)
        ]
        to_states, to_x, to_a = (
            gradients[0].index_select(0, order),
            torch.empty_like(x),
            torch.empty_like(a),
        )
        for now, before in reversed(_steps(context.counts)):
            g, c, (r, z) = to_states[now], news[now], gates[now].chunk(2, 1)
            h = states[before] if before else torch.zeros_like(g)
            to_update, taken = (c - h).mul_(g), (z * a[now]).mul_(g)
            to_c = torch.ops.aten.tanh_backward(taken, c)
            to_rz = torch.cat([to_c * recalled[now], to_update * a[now]], 1)
            to_rz = torch.ops.aten.sigmoid_backward(to_rz, gates[now])
            torch.sum(to_update.mul_(z), 1, keepdim=True, out=to_a[now])
            torch.mm(to_rz, w_gates, out=to_x[now]).addmm_(to_c, w_new)
            to_w_gates.addmm_(to_rz.T, x[now])
            to_w_new.addmm_(to_c.T, x[now])
            to_b_gates += to_rz.sum(0)
            to_b_new += to_c.sum(0)
            if before:
                to_c *= r
                to_u_gates.addmm_(h.T, to_rz)
                to_u_new.addmm_(h.T, to_c)
                to_states[before].add_(g).sub_(taken).addmm_(to_rz, u_gates.T).addmm_(to_c, u_new.T)
        return to_x.index_select(0, places), to_a.index_select(0, places), None, None, *to_weights
