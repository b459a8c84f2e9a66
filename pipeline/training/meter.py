"""Measures loss and speed between reports."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True)
class Reading:
    loss: float
    rows: int
    seconds: float
    waited: float  # of those seconds, for the loader
    stop: bool  # whether any rank was asked to


class Meter:
    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self._started = time.perf_counter()
        self._losses: list[Tensor] = []
        self._rows, self._waited = 0, 0.0

    def timed[Item](self, items: Iterator[Item]) -> Iterator[Item]:
        while True:
            asked = time.perf_counter()
            item = next(items, None)
            self._waited += time.perf_counter() - asked
            if item is None:
                return
            yield item

    def add(self, loss: Tensor, rows: int) -> None:
        self._losses.append(loss)
        self._rows += rows

    def read(self, stop: bool) -> Reading:
        """Every rank calls this. It is the only place where training waits for the device."""
        shared = torch.tensor([torch.stack(self._losses).mean().item(), stop])
        dist.all_reduce(shared)
        seconds = time.perf_counter() - self._started
        reading = Reading(shared[0].item(), self._rows, seconds, self._waited, bool(shared[1]))
        self.restart()
        return reading
