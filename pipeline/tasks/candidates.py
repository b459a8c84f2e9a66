"""The items that a step of next-item prediction scores."""

import numpy as np
import torch
from torch import Tensor

from crossfield.pipeline.data.manifest import FIRST_ID
from crossfield.pipeline.data.user_item.interactions import Ids
from crossfield.pipeline.data.user_item.unseen import Unseen
from crossfield.pipeline.tasks.base import Training
from crossfield.pipeline.tasks.retrieval import LOG_CHANCES, RetrievalTask, chances_in_a_batch


class Candidates:
    """They are the same for any number of workers."""

    def __init__(self, task: RetrievalTask, source: Training, targets: Ids) -> None:
        self._settings, self._negatives = task.model.settings, source.stage.negatives
        self._target, self._size = task.model.features.target.name, task.model.item.size
        self._rate = self._settings.softmax_items / (self._size - FIRST_ID)
        if self._settings.loss != "softmax":
            self._unseen = Unseen(task.taken(task.trained_pairs(source)))
        elif self._rate < 1:
            as_target = chances_in_a_batch(targets, self._size, source.stage.batch_size)
            self._logs = np.log1p(-(1 - as_target) * (1 - self._rate)).astype(np.float32)

    def draw(
        self, users: Ids, items: Ids, own: np.ndarray, random: np.random.Generator
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """From all workers' targets. The labels give the places of this one's `own`."""
        labels = {}
        if self._settings.loss != "softmax":
            draws = random.random((len(users), self._negatives))[own]
            listed = np.column_stack([items[own], self._unseen.drawn(users[own, None], draws)])
            ids, labels[self._target] = np.unique(listed, return_inverse=True)
        elif self._rate < 1:
            drawn = random.choice(
                self._size - FIRST_ID, self._settings.softmax_items, replace=False
            )
            ids = np.union1d(FIRST_ID + drawn, items)
            labels = {self._target: ids.searchsorted(items[own]), LOG_CHANCES: self._logs[ids]}
        else:
            ids, labels[self._target] = (
                np.arange(FIRST_ID, self._size),
                items[own].astype(int) - FIRST_ID,
            )
        return torch.from_numpy(ids), {name: torch.from_numpy(of) for name, of in labels.items()}
