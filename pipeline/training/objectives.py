"""Losses, one for each label."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits


def logistic(logits: Tensor, labels: Tensor) -> Tensor:
    if logits.dim() == 1:
        return binary_cross_entropy_with_logits(logits, labels, reduction="none")
    # Supervised branches (FCN): each counts by how far its mean loss is behind the model's.
    targets = labels.unsqueeze(1).expand_as(logits)
    losses = binary_cross_entropy_with_logits(logits, targets, reduction="none")
    means = _over_all_ranks(losses.detach())
    return losses[:, 0] + losses[:, 1:] @ (means[1:] - means[0]).clamp(min=0)


def squared(outputs: Tensor, labels: Tensor) -> Tensor:
    return (outputs - labels).square()


def squared_on_signs(outputs: Tensor, labels: Tensor) -> Tensor:
    """Clicks as targets of ±1."""
    return squared(outputs if outputs.dim() == 1 else outputs[:, 0], 2 * labels - 1)


def _over_all_ranks(losses: Tensor) -> Tensor:
    """The mean of each column."""
    sums = torch.cat([losses, losses.new_ones(len(losses), 1)], dim=1).sum(dim=0)
    if torch.distributed.is_initialized():
        torch.distributed.all_reduce(sums)
    return sums[:-1] / sums[-1].clamp(min=1)
