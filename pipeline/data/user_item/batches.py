"""Batches for the user-item models: plain pairs, and AutoRec's examples."""

import numpy as np
import torch
from torch import Tensor

from crossfield.models.base import Model
from crossfield.models.collaborative.autorec import ASKED, RATED, AutoRec
from crossfield.models.features import Bag, Features
from crossfield.pipeline.data.batch import Batch
from crossfield.pipeline.data.user_item.interactions import Ids, Interactions
from crossfield.pipeline.storage import Location


def pair_batch(features: Features, users: Ids, items: Ids) -> Batch:
    assert features.user and features.item
    ids = {features.user.name: users, features.item.name: items}
    bags = {name: Bag(torch.from_numpy(column.astype(np.int32))) for name, column in ids.items()}
    return Batch(bags, torch.empty(len(users), 0))


class History:
    """The training ratings of each of AutoRec's examples: an item's, or a user's."""

    def __init__(self, interactions: Interactions, model: Model) -> None:
        assert isinstance(model, AutoRec)
        self._example, self._entry = model.example.name, model.entry.name
        matrix = interactions.ratings.T.tocsr() if model.by_item else interactions.ratings
        self._starts = torch.from_numpy(matrix.indptr).long()
        self._ids, self._ratings = torch.from_numpy(matrix.indices), torch.from_numpy(matrix.data)
        self.lengths = self._starts.diff()

    @classmethod
    def open(cls, encoding: Location, model: Model) -> History:
        return cls(Interactions.read(encoding), model)

    def rated(self, examples: Tensor) -> Bag:
        """The examples' ids, with their ratings as weights."""
        lengths = self.lengths[examples]
        shifts = (self._starts[examples] - (lengths.cumsum(0) - lengths)).repeat_interleave(lengths)
        positions = shifts + torch.arange(shifts.shape[0])
        return Bag(self._ids[positions], lengths, self._ratings[positions])

    def examples(self, pairs: Batch) -> tuple[Batch, Tensor]:
        """A batch that encodes each distinct example once, and the output of each pair in it."""
        examples, which, counts = torch.unique(
            pairs.bags[self._example].ids.long(), return_inverse=True, return_counts=True
        )
        grouped = which.argsort()
        asked = Bag(pairs.bags[self._entry].ids[grouped], counts)
        return reconstruction_batch(self.rated(examples), asked), grouped.argsort()


def reconstruction_batch(rated: Bag, asked: Bag) -> Batch:
    assert rated.lengths is not None
    return Batch({RATED: rated, ASKED: asked}, torch.zeros(rated.lengths.shape[0], 0))
