"""Retrieval from features. A row's negatives are the other items of its batch, on all workers."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl
import torch
from torch import Tensor

from crossfield.models.base import Outputs
from crossfield.models.features import Bag, Field
from crossfield.models.retrieval.base import ITEMS, QUERIES, Retriever
from crossfield.pipeline.data.batch import Batch
from crossfield.pipeline.data.chance import uniform
from crossfield.pipeline.data.manifest import FIRST_ID, UNSEEN_ID
from crossfield.pipeline.data.user_item.catalogue import Catalogue
from crossfield.pipeline.data.user_item.interactions import Ids, Pairs
from crossfield.pipeline.tasks.base import Epochs, Forward, Rows, TaskContext, Training
from crossfield.pipeline.tasks.retrieval import (
    LOG_CHANCES,
    QUERIES_A_CALL,
    RetrievalTask,
    chances_in_a_batch,
)
from crossfield.pipeline.tasks.softmax import from_all_workers, softmax_loss


class TwoTowerTask(RetrievalTask):
    def __init__(self, model: Retriever, context: TaskContext) -> None:
        super().__init__(model, context)
        self.refuse_histories_of_items()

    def epochs(self, source: Training) -> Epochs:
        rows, item = super().epochs(source), self.model.item
        taken = Pairs.of_splits(source.dataset, source.splits).items
        chances = chances_in_a_batch(taken, item.size, min(source.stage.batch_size, rows.rows))
        chances[:FIRST_ID] = chances[FIRST_ID:].min()  # those stand for many rare items
        logs = torch.from_numpy(np.log(chances) * self.model.settings.log_q).float()
        hidden = self.model.settings.id_dropout * (len(self.model.features.of_item) > 1)

        def batches(epoch: int, first_step: int) -> Iterator[Batch]:
            for step, batch in enumerate(rows.batches(epoch, first_step), first_step):
                ids = batch.bags[item.name].ids.long()
                draws = uniform(ids.numpy().astype(np.uint64), source.seed, epoch << 32 | step)
                shown = ids.masked_fill(torch.from_numpy(draws < hidden), UNSEEN_ID)
                labels = {self._target: ids, LOG_CHANCES: logs[ids]}
                yield replace(batch, bags=batch.bags | {item.name: Bag(shown.int())}, labels=labels)

        return Epochs(rows.rows, batches)

    def losses(self, outputs: Outputs, labels: Mapping[str, Tensor]) -> Tensor:
        """An item that the batch holds several times is one candidate."""
        ids, logs = (from_all_workers(labels[name]) for name in (self._target, LOG_CHANCES))
        places = torch.arange(len(ids), device=ids.device)
        _, distinct = torch.where(ids < FIRST_ID, -1 - places, ids).unique(return_inverse=True)
        firsts = places.scatter_reduce(0, distinct, places, "amin", include_self=False)[distinct]
        logs = logs.masked_fill(firsts != places, torch.inf)
        rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
        own = from_all_workers(torch.full_like(labels[self._target], rank)) == rank
        queries = outputs[QUERIES] / self.model.temperature
        return softmax_loss(queries, from_all_workers(outputs[ITEMS]), firsts[own], logs)

    def values(self, field: Field) -> pl.Series:
        """With those that only a side file has."""
        return self._catalogues[field].values

    def side(self, field: Field, ids: Ids) -> Batch:
        return Batch.from_arrow(self._catalogues[field].encoded(ids), self.model.features)

    def stranger(self, items: pl.Series) -> Batch:
        item, schema = self.model.item, self.encoder.schema
        if not (listing := schema.histories_of(item.name).values()):
            return super().stranger(items)
        events = self._catalogues[item].frame(self._catalogues[item].find(items))
        user = self._catalogues[self.model.user].frame(np.array([UNSEEN_ID]))
        user = user.with_columns(
            events[of].tail(schema.columns[name].max_length).implode().alias(name)
            for lists in listing
            for of, name in lists.items()
        )
        batch = Batch.from_arrow(self.encoder.encode(user), self.model.features)
        unseen = batch.bags[self.model.user.name]._replace(ids=torch.tensor([UNSEEN_ID]))
        return replace(batch, bags=batch.bags | {self.model.user.name: unseen})

    def _queries(self, rows: Rows, forward: Forward) -> Tensor:
        parts = [forward(batch)[QUERIES] for batch in rows.batches(QUERIES_A_CALL)]
        return torch.cat(parts) if parts else torch.empty(0, 1)

    @cached_property
    def _catalogues(self) -> dict[Field, Catalogue]:
        user, item = self.model.user, self.model.item
        return {user: Catalogue(self.encoder, "user"), item: Catalogue(self.encoder, "item")}
