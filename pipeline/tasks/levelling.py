"""Holds a model's predicted mean of each amount to the training rows' mean.

The loss is lowest there, but each step's noise moves all predictions together by several per cent.
"""

import math
from collections.abc import Iterable, Mapping
from itertools import batched

import torch
from torch import Tensor

from crossfield.pipeline.data.batch import Batch
from crossfield.pipeline.ranks import from_all_ranks
from crossfield.pipeline.tasks.base import Forward
from crossfield.pipeline.tasks.objectives import Amount

LEAST_ROWS = 8192
RELATIVE_ERROR = 0.005  # of the predicted mean, at which enough rows have been read
BATCHES_A_CHECK = 8


def level_shifts(
    amounts: Mapping[str, Amount], batches: Iterable[Batch], forward: Forward, distributed: bool
) -> Tensor:
    """What to add to each one's outputs, from as many shuffled training batches as that takes."""
    sums = torch.zeros(len(amounts), 4, dtype=torch.float64)
    for some in batched(batches, BATCHES_A_CHECK, strict=False):
        own = torch.stack([_sums(amounts, batch, forward) for batch in some]).sum(0)
        sums += torch.stack(from_all_ranks(own, distributed)).sum(0)
        rows, _, total, squares = sums.T
        variance = squares / total.square() - 1 / rows  # of the mean, over its square
        if ((rows >= LEAST_ROWS) & (variance < RELATIVE_ERROR**2)).all():
            break
    means = (sums[:, 2] / sums[:, 1]).tolist()
    each = zip(amounts.values(), means, strict=True)
    return torch.tensor([math.log(amount.scale.mean / mean) for amount, mean in each])


def _sums(amounts: Mapping[str, Amount], batch: Batch, forward: Forward) -> Tensor:
    """For each amount, over the rows that have it: Σ 1, Σ w, Σ wp and Σ (wp)²."""
    outputs, ones = forward(batch), torch.ones(len(batch), dtype=torch.float64)
    weights, sums = ones if batch.weights is None else batch.weights.double(), []
    for name, amount in amounts.items():
        weighted = weights * amount.score(outputs[name])
        terms = torch.stack([ones, weights, weighted, weighted.square()], dim=1)
        sums.append(terms[~batch.labels[name].isnan()].sum(0))
    return torch.stack(sums)
