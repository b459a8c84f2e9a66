"""Progressive Layered Extraction: levels of shared experts beside each target's own."""

from dataclasses import dataclass

from torch import Tensor, nn

from crossfield.models.base import Inputs, Outputs
from crossfield.models.features import Features
from crossfield.models.multitask.towers import Gate, MultiTask, TowerSettings


@dataclass(frozen=True)
class PLESettings(TowerSettings):
    hidden: tuple[int, ...] = (128,)
    """Widths of each expert's layers."""
    levels: int = 2
    """Levels of experts. With one, this is the paper's CGC."""
    experts: int = 1
    """Each target's own experts in a level."""
    shared_experts: int = 2
    """The shared experts in a level."""


class Level(nn.Module):
    """Has a branch for each target, and then the shared one, which the last level leaves out."""

    def __init__(self, model: MultiTask, width: int, last: bool) -> None:
        super().__init__()
        own, shared = model.settings.experts, model.settings.shared_experts
        targets = len(model.features.targets)
        self.own = nn.ModuleList(model.experts(own, width) for _ in range(targets))
        self.shared = model.experts(shared, width)
        self.gates = nn.ModuleList(Gate(width, own + shared) for _ in range(targets))
        self.shared_gate = None if last else Gate(width, targets * own + shared)

    def forward(self, branches: list[Tensor]) -> list[Tensor]:
        *xs, x_shared = branches
        own = [[f(x) for f in experts] for experts, x in zip(self.own, xs, strict=True)]  # type: ignore[attr-defined]
        shared = [f(x_shared) for f in self.shared]
        mixed = [gate(x, e + shared) for gate, x, e in zip(self.gates, xs, own, strict=True)]
        if self.shared_gate is None:
            return mixed
        return [*mixed, self.shared_gate(x_shared, [e for of in (*own, shared) for e in of])]


class PLE(MultiTask):
    """Target k's gate mixes its own experts and the shared ones; the shared gate mixes all."""

    paper = "Tang et al., RecSys 2020"
    Settings = PLESettings

    def __init__(self, features: Features, settings: PLESettings) -> None:
        super().__init__(features, settings)
        *lower, top = [self.width] + [settings.hidden[-1]] * (settings.levels - 1)
        levels = [Level(self, width, last=False) for width in lower]
        self.levels = nn.Sequential(*levels, Level(self, top, last=True))
        self.towers = self.new_towers(settings.hidden[-1], settings.tower)

    def forward(self, inputs: Inputs) -> Outputs:
        return self.by_target(self.towers, self.levels([self.x(inputs)] * (len(self.towers) + 1)))
