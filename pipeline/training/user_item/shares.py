"""How the workers share a step's rows, and add up what they measured."""

from collections.abc import Iterator

import torch
from torch import Tensor, distributed

from crossfield.pipeline.errors import UserError
from crossfield.pipeline.training.task import TaskContext


def steps(context: TaskContext, rows: int, first_step: int) -> Iterator[tuple[range, slice]]:
    """For each step of an epoch: its rows, and this rank's slice of them."""
    size, rank, workers = context.stage.batch_size, context.rank, context.workers
    for start in range(first_step * size, rows, size):
        step = range(start, min(start + size, rows))
        yield step, slice(len(step) * rank // workers, len(step) * (rank + 1) // workers)


def summed(context: TaskContext, totals: Tensor) -> list[float]:
    """Over all workers."""
    totals = totals.to(torch.float64)
    if context.workers > 1:
        distributed.all_reduce(totals)
    return totals.tolist()


def refuse_row_weights(context: TaskContext) -> None:
    if names := context.dataset.encoding.raw.named("weight"):
        raise UserError(f"This model takes no row weights. Set data.columns.{names[0]}=ignored.")
