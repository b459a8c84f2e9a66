"""What the multi-task models have in common: one input x, a tower for each target, and gates."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from crossfield.models.base import Inputs, Model, Outputs
from crossfield.models.features import Features
from crossfield.models.layers import MLP, Score, linear
from crossfield.models.settings import StackedSettings, stacked_width


@dataclass(frozen=True)
class TowerSettings(StackedSettings):
    hidden: tuple[int, ...] = (256, 128)
    """Widths of the layers below the towers."""
    tower: tuple[int, ...] = (64,)
    """Widths of each target's own layers."""


class MultiTask(Model):
    several_targets = True

    def __init__(self, features: Features, settings: StackedSettings) -> None:
        super().__init__(features, settings)
        self.tables = {"vectors": settings.table(features.fields)}
        self.width = stacked_width(self.tables["vectors"]) + len(features.dense)

    def x(self, inputs: Inputs) -> Tensor:
        return torch.cat([inputs["vectors"], inputs.dense], 1)

    def mlp(self, width: int, hidden: Sequence[int]) -> MLP:
        regularisers = (self.settings.dropout, self.settings.batch_norm) if hidden else ()
        return MLP(width, hidden, *regularisers)

    def experts(self, count: int, width: int) -> nn.ModuleList:
        return nn.ModuleList(self.mlp(width, self.settings.hidden) for _ in range(count))

    def new_towers(self, width: int, hidden: Sequence[int]) -> nn.ModuleList:
        layers = (self.mlp(width, hidden) for _ in self.features.targets)
        return nn.ModuleList(nn.Sequential(deep, Score(deep.out)) for deep in layers)

    def by_target(self, towers: nn.ModuleList, inputs: Iterable[Tensor]) -> Outputs:
        each = zip(self.features.targets, towers, inputs, strict=True)
        return {target.name: tower(x) for target, tower, x in each}


class Gate(nn.Module):
    """Σ_i softmax(W x)_i expert_i"""

    def __init__(self, width: int, experts: int) -> None:
        super().__init__()
        self.w = linear(width, experts, bias=False)

    def forward(self, x: Tensor, experts: Sequence[Tensor]) -> Tensor:
        shares = self.w(x).softmax(1).to(experts[0].dtype).split(1, dim=1)
        mixed = shares[0] * experts[0]
        for share, expert in zip(shares[1:], experts[1:], strict=True):
            mixed = torch.addcmul(mixed, share, expert)
        return mixed
