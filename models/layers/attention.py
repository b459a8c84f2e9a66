"""DIN's activation, and its weighing of events against a candidate."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from crossfield.models.events import Events
from crossfield.models.layers.mlp import MLP, BatchNorm, Score, linear


class Dice(nn.Module):
    """p z + (1 − p) α z, where p = σ(z, standardised for each unit over the batch)"""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = BatchNorm(width, eps=1e-8, affine=False)
        self.alpha = nn.Parameter(torch.zeros(width))

    def forward(self, z: Tensor) -> Tensor:
        alpha = self.alpha.to(z.dtype)
        return z * torch.addcmul(alpha, self.norm(z).sigmoid(), 1 - alpha)


def dice_mlp(
    width: int, hidden: Sequence[int], dropout: float = 0, batch_norm: bool = False
) -> MLP:
    widths = iter(hidden)
    return MLP(width, hidden, dropout, batch_norm, lambda: Dice(next(widths)))


class TargetAttention(nn.Module):
    """w_t = MLP([e_t; q; e_t − q; e_t * q]): the events and [B, D] → [N].

    It starts as a rising function of <e_t, q>. From random weights, it takes far more rows to
    learn that an event resembles its candidate.
    """

    def __init__(self, width: int, hidden: Sequence[int], softmax: bool) -> None:
        super().__init__()
        self.softmax, self.first = softmax, linear(4 * width, hidden[0])
        later = dice_mlp(hidden[0], hidden[1:])
        self.rest = nn.Sequential(Dice(hidden[0]), later, Score(later.out, bias=not softmax))
        with torch.no_grad():
            self.first.weight.zero_()[:, -width:] = 4 * torch.rand(hidden[0], 1)
            for weight in (p for p in self.rest.parameters() if p.dim() == 2):
                weight.abs_()

    def forward(self, events: Events, q: Tensor) -> Tensor:
        # The first layer is linear, so q's part is computed once and the difference never.
        of_e, of_q, of_difference, of_product = self.first.weight.chunk(4, 1)
        z = events.spread(functional.linear(q, of_q - of_difference, self.first.bias))
        z = torch.addmm(z, events.vectors, (of_e + of_difference).T)
        weights = self.rest(torch.addmm(z, events.vectors * events.spread(q), of_product.T))
        return events.softmax(weights) if self.softmax else weights
