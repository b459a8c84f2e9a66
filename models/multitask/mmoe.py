"""Multi-gate Mixture-of-Experts: each target mixes the shared experts in its own way."""

from dataclasses import dataclass

from torch import nn

from crossfield.models.base import Inputs, Outputs
from crossfield.models.features import Features
from crossfield.models.multitask.towers import Gate, MultiTask, TowerSettings


@dataclass(frozen=True)
class MMoESettings(TowerSettings):
    hidden: tuple[int, ...] = (128, 64)
    """Widths of each expert's layers."""
    experts: int = 4
    """How many experts there are."""


class MMoE(MultiTask):
    """s_k = tower_k(Σ_i softmax(W_k x)_i expert_i(x))"""

    paper = "Ma et al., KDD 2018"
    Settings = MMoESettings

    def __init__(self, features: Features, settings: MMoESettings) -> None:
        super().__init__(features, settings)
        self.shared = self.experts(settings.experts, self.width)
        self.gates = nn.ModuleList(Gate(self.width, settings.experts) for _ in features.targets)
        self.towers = self.new_towers(settings.hidden[-1], settings.tower)

    def forward(self, inputs: Inputs) -> Outputs:
        x = self.x(inputs)
        experts = [expert(x) for expert in self.shared]
        return self.by_target(self.towers, [gate(x, experts) for gate in self.gates])
