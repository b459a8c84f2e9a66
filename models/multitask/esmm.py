"""Entire Space Multi-task Model: conversion after a click is learned from every impression."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from crossfield.models.base import Inputs, Loss, Outputs
from crossfield.models.features import Features, Target
from crossfield.models.multitask.towers import MultiTask
from crossfield.models.settings import StackedSettings


@dataclass(frozen=True)
class ESMMSettings(StackedSettings):
    hidden: tuple[int, ...] = (200, 80)
    """Widths of each target's layers."""


class ESMM(MultiTask):
    """loss = BCE(click, pCTR) + BCE(click and conversion, pCTR · pCVR), over all rows"""

    paper = "Ma et al., SIGIR 2018"
    Settings = ESMMSettings

    def __init__(self, features: Features, settings: ESMMSettings) -> None:
        super().__init__(features, settings)
        if not any(map(_is_conversion, features.targets)):
            raise ValueError(
                "needs a yes-or-no label that follows another, "
                "as in bought: {role: label, given: clicked}."
            )
        self.towers = self.new_towers(self.width, settings.hidden)

    def forward(self, inputs: Inputs) -> Outputs:
        return self.by_target(self.towers, [self.x(inputs)] * len(self.towers))

    def example_losses(self, outputs: Outputs, loss: Loss) -> Tensor:
        terms = []
        for target in self.features.targets:
            if _is_conversion(target):
                yes, no, y = self._joint(target, outputs, loss)
                entropy = -(y == 1).to(yes.dtype) * yes - (y == 0).to(no.dtype) * no
                terms.append(loss.weight(target.name) * entropy)
            else:
                terms.append(loss.of(target.name, outputs[target.name]))
        return torch.stack(terms).sum(0)

    def _joint(self, target: Target, outputs: Outputs, loss: Loss) -> tuple[Tensor, Tensor, Tensor]:
        """ln p, ln(1 − p) and the label of "this target, and all that it is given"."""
        s, y = outputs[target.name], loss.labels[target.name]
        if target.given is None:
            return logsigmoid(s), logsigmoid(-s), y
        (given,) = (other for other in self.features.targets if other.name == target.given)
        yes, no, before = self._joint(given, outputs, loss)
        # 1 − pq = (1 − p) + p (1 − q), which stays exact as pq nears 1.
        return yes + logsigmoid(s), no.logaddexp(yes + logsigmoid(-s)), y.where(before != 0, 0)


def _is_conversion(target: Target) -> bool:
    return target.kind == "click" and target.given is not None
