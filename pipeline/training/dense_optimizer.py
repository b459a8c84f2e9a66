"""The optimizer of the dense layers, with its state as checkpoint regions."""

from collections.abc import Iterator
from typing import Any

import torch

from crossfield.models.base import Model
from crossfield.pipeline.checkpoints.checkpoint import Checkpoint
from crossfield.pipeline.checkpoints.regions import Region
from crossfield.pipeline.config.train import DenseOptimizer as Settings

_CLASSES: dict[str, Any] = {
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "adagrad": torch.optim.Adagrad,
    "sgd": torch.optim.SGD,
}


class DenseOptimizer:
    def __init__(self, model: Model, settings: Settings) -> None:
        self._settings = settings
        self._prefix = f"dense_state/{settings.name}/"
        self._parameters = dict(model.named_parameters())
        regularised = set(model.regularised() if settings.l2 else ())
        decaying = [p for p in model.parameters() if p in regularised]
        others = [p for p in model.parameters() if p not in regularised]
        groups = [{"params": others, "weight_decay": 0.0}]
        if decaying:  # each group costs every step a kernel call
            groups.insert(0, {"params": decaying, "weight_decay": settings.l2})
        fused = settings.name in ("adam", "adamw")
        self.optimizer = _CLASSES[settings.name](groups, lr=settings.lr, fused=fused or None)

    def scale_rate(self, scale: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = self._settings.lr * scale

    def regions(self) -> Iterator[Region]:
        for name, parameter in self._parameters.items():
            for key, value in self.optimizer.state.get(parameter, {}).items():
                yield Region.whole(f"{self._prefix}{name}/{key}", value)

    def load(self, checkpoint: Checkpoint) -> None:
        ordered = [p for group in self.optimizer.param_groups for p in group["params"]]
        numbers = {parameter: number for number, parameter in enumerate(ordered)}
        saved = self.optimizer.state_dict()
        for path, value in checkpoint.read_all(self._prefix).items():
            name, _, key = path.rpartition("/")
            saved["state"].setdefault(numbers[self._parameters[name]], {})[key] = value
        self.optimizer.load_state_dict(saved)
