"""Shared bottom: every target's tower reads the same hidden layers."""

from crossfield.models.base import Inputs, Outputs
from crossfield.models.features import Features
from crossfield.models.multitask.towers import MultiTask, TowerSettings


class SharedBottom(MultiTask):
    """s_k = tower_k(bottom(x))"""

    paper = "Caruana, Machine Learning 1997"
    Settings = TowerSettings

    def __init__(self, features: Features, settings: TowerSettings) -> None:
        super().__init__(features, settings)
        self.bottom = self.mlp(self.width, settings.hidden)
        self.towers = self.new_towers(self.bottom.out, settings.tower)

    def forward(self, inputs: Inputs) -> Outputs:
        return self.by_target(self.towers, [self.bottom(self.x(inputs))] * len(self.towers))
