"""Fully connected layers."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional


def linear(width: int, out: int, bias: bool = True) -> nn.Linear:
    """A linear layer with Xavier weights and a zero bias."""
    layer = nn.Linear(width, out, bias)
    nn.init.xavier_normal_(layer.weight)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


class Score(nn.Module):
    """w·x + b: [B, width] → [B], in the precision of the weights."""

    def __init__(self, width: int, bias: bool = True) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_normal_(torch.empty(1, width)))
        self.bias = nn.Parameter(torch.zeros(())) if bias else 0.0

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight).squeeze(-1).to(self.weight.dtype) + self.bias


class BatchNorm(nn.BatchNorm1d):
    """Uses its running statistics when a worker's share of a batch is under two rows."""

    def forward(self, x: Tensor) -> Tensor:
        statistics = self.running_mean, self.running_var
        from_batch = self.training and x.shape[0] > 1
        weights = self.weight, self.bias
        return functional.batch_norm(x, *statistics, *weights, bool(from_batch), eps=self.eps)


class Dropout(nn.Dropout):
    """On CPU, where drawing is the cost, one 64-bit draw decides four units."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p and x.is_cpu):
            return super().forward(x)
        draws = torch.randint(-(2**63), 2**63 - 1, ((x.numel() + 3) // 4,)).view(torch.int16)
        kept = draws[: x.numel()].view(x.shape).ge_(int(self.p * 2**16) - 2**15)  # 0 or 1
        return x * kept.to(x.dtype).div_(1 - self.p)


class MLP(nn.Sequential):
    """Linear, batch norm, activation and dropout for each hidden width: [B, width] → [B, out]."""

    def __init__(
        self,
        width: int,
        hidden: Sequence[int],
        dropout: float = 0.0,
        batch_norm: bool = False,
        activation: Callable[[], nn.Module] = nn.ReLU,
    ) -> None:
        super().__init__()
        if not hidden and (dropout or batch_norm):
            raise ValueError(
                "dropout and batch_norm have no effect without hidden layers. "
                "Set model.hidden, or model.dropout=0 model.batch_norm=false."
            )
        for out in hidden:
            self.append(linear(width, out, bias=not batch_norm))
            if batch_norm:
                self.append(BatchNorm(out))
            self.append(activation())
            if dropout:
                self.append(Dropout(dropout))
            width = out
        self.out = width
