"""RMSE and MAE, from sums that batches and workers can add up."""

import math

import torch
from torch import Tensor

from crossfield.pipeline.data.batch import Batch


def error_sums(predicted: Tensor, batch: Batch) -> Tensor:
    """The rows' weight, and their weighted squared and absolute errors."""
    assert batch.labels is not None
    errors = (predicted - batch.labels).double()
    terms = torch.stack([torch.ones_like(errors), errors.square(), errors.abs()])
    return (terms if batch.weights is None else terms * batch.weights).sum(dim=1)


def rating_metrics(weight: float, squared: float, absolute: float) -> dict[str, float]:
    return {"rmse": math.sqrt(squared / weight), "mae": absolute / weight} if weight else {}
