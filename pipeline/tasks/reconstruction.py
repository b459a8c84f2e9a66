"""Predicting ratings from all of an item's other ratings, or a user's."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from crossfield.models.base import Outputs
from crossfield.models.collaborative.user_item import ASKED, RATED, Reconstructor
from crossfield.models.features import Bag, Field
from crossfield.pipeline.data.batch import Batch, spans
from crossfield.pipeline.data.user_item.interactions import Ids
from crossfield.pipeline.tasks.base import Epochs, Forward, TaskContext, Training
from crossfield.pipeline.tasks.rating import RatingTask


class ReconstructionTask(RatingTask):
    """A training row is all the training ratings of one example: both input and target."""

    model: Reconstructor
    scores_from_ratings = True

    def __init__(self, model: Reconstructor, context: TaskContext) -> None:
        super().__init__(model, context)
        self.refuse_row_weights()

    def epochs(self, source: Training) -> Epochs:
        _, stage, seed, share, _ = source
        targets = self._by_example(self.trained_pairs(source))
        examples = targets[0].diff().nonzero().flatten()

        def batches(epoch: int, first_step: int) -> Iterator[Batch]:
            order = np.random.default_rng((seed, epoch)).permutation(len(examples))
            for step, mine in share.steps(len(examples), stage.batch_size, first_step):
                own = examples[order[step.start : step.stop][mine]]
                asked = _entries(targets, own)
                labels = {self.model.features.target.name: asked.weights}
                batch = _batch(self._rated(own), Bag(asked.ids, asked.lengths))
                yield replace(batch, labels=labels, global_rows=len(step))  # type: ignore[arg-type]

        return Epochs(len(examples), batches)

    def outputs(self, rows: Batch, forward: Forward) -> Outputs:
        """Each distinct example is encoded once."""
        examples, which, counts = torch.unique(
            rows.bags[self.model.example.name].ids.long(), return_inverse=True, return_counts=True
        )
        grouped = which.argsort()
        asked = Bag(rows.bags[self.model.entry.name].ids[grouped], counts)
        outputs = forward(_batch(self._rated(examples), asked))
        return {name: output[grouped.argsort()] for name, output in outputs.items()}

    def side(self, field: Field, ids: Ids) -> Batch:
        own = torch.tensor(ids, dtype=torch.long)
        examples, entries = (own, own[:0]) if field == self.model.example else (own[:0], own)
        return _batch(self._rated(examples), Bag(entries))

    @cached_property
    def _history(self) -> tuple[Tensor, ...]:
        return self._by_example(self.interactions.ratings)

    def _by_example(self, ratings: csr_array) -> tuple[Tensor, ...]:
        """Where each example's entries start, their ids, and their ratings."""
        matrix = ratings.T.tocsr() if self.model.by_item else ratings
        return tuple(
            map(torch.from_numpy, (matrix.indptr.astype(int), matrix.indices, matrix.data))
        )

    def _rated(self, examples: Tensor) -> Bag:
        return _entries(self._history, examples)


def _entries(by_example: tuple[Tensor, ...], examples: Tensor) -> Bag:
    """The examples' ids, with their ratings as weights."""
    starts, ids, ratings = by_example
    lengths = starts[examples + 1] - starts[examples]
    places = spans(starts[examples], lengths)
    return Bag(ids[places], lengths, ratings[places])


def _batch(rated: Bag, asked: Bag) -> Batch:
    assert rated.lengths is not None
    return Batch({RATED: rated, ASKED: asked}, torch.zeros(rated.lengths.shape[0], 0))
