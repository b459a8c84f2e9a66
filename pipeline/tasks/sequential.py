"""Predicting each of a user's items from those before it. A training row is one such prediction."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import logsigmoid

from crossfield.models.base import Model, Outputs
from crossfield.models.features import Bag, Field
from crossfield.models.retrieval.base import ITEMS, QUERIES
from crossfield.models.retrieval.sequential import SequentialModel
from crossfield.pipeline.data.batch import Batch, spans
from crossfield.pipeline.data.manifest import SPLITS
from crossfield.pipeline.data.user_item.events import Events
from crossfield.pipeline.data.user_item.interactions import Ids
from crossfield.pipeline.data.user_item.timelines import Timelines
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.ranks import from_all_ranks
from crossfield.pipeline.tasks.base import Epochs, Forward, Rows, Training
from crossfield.pipeline.tasks.candidates import Candidates
from crossfield.pipeline.tasks.retrieval import LOG_CHANCES, RetrievalTask
from crossfield.pipeline.tasks.softmax import softmax_loss

EVENTS_A_CALL = 1 << 15  # at most, in evaluation
PREDICTING = "predicting"  # beside the labels: the events that have a target
NOTHING = torch.empty(0, dtype=torch.long)


class SequentialTask(RetrievalTask):
    model: SequentialModel
    reads = ("train.negatives", *RetrievalTask.reads)

    @classmethod
    def idle_for(cls, model: Model) -> dict[str, str]:
        idle = {"train.negatives": "its loss is over the whole catalogue. Set model.loss"}
        return idle if model.settings.loss == "softmax" else {}

    def epochs(self, source: Training) -> Epochs:
        """A step has the windows that end among its rows, so their number varies a little."""
        _, stage, seed, share, splits = source
        lines = Timelines.of(self._events, self._events.of_splits(("train", *splits)))
        is_target = np.isin(lines.splits, [SPLITS.index(split) for split in splits])
        windows = lines.windows(self.model.settings.max_length, is_target)
        if not (rows := int(windows.targets.sum())):
            raise UserError("No user has two known items to learn an order from.")
        candidates = Candidates(self, source, lines.items[is_target])
        columns = torch.from_numpy(lines.items), torch.from_numpy(lines.times)

        def batches(epoch: int, first_step: int) -> Iterator[Batch]:
            order = np.random.default_rng((seed, epoch)).permutation(len(windows.starts))
            ends = windows.targets[order].cumsum()
            for step, mine in share.steps(rows, stage.batch_size, first_step):
                chosen = order[slice(*ends.searchsorted([step.start, step.stop], "right"))]
                own = order[
                    slice(*ends.searchsorted(step.start + np.r_[mine.start, mine.stop], "right"))
                ]
                starts, lengths = (torch.from_numpy(column) for column in windows[:2])
                following, own_following = (
                    spans(starts[part], lengths[part]).numpy() + 1 for part in (chosen, own)
                )
                targets = following[is_target[following]]
                ids, labels = candidates.draw(
                    lines.users[targets],
                    lines.items[targets],
                    np.isin(targets, own_following),
                    np.random.default_rng((seed, epoch, 1, step.start)),
                )
                labels[PREDICTING] = torch.from_numpy(np.flatnonzero(is_target[own_following]))
                batch = self._batch(columns, starts[own], lengths[own], ids)
                yield replace(batch, labels=labels, global_rows=max(len(targets), 1))

        return Epochs(rows, batches)

    def losses(self, outputs: Outputs, labels: Mapping[str, Tensor]) -> Tensor:
        queries = outputs[QUERIES].index_select(0, labels[PREDICTING]) / self.model.temperature
        items, chosen = outputs[ITEMS], labels[self._target]
        if self.model.settings.loss == "softmax":
            return softmax_loss(queries, items, chosen, labels.get(LOG_CHANCES))
        scores = (torch.nn.functional.embedding(chosen, items) * queries.unsqueeze(1)).sum(2)
        if self.model.settings.loss == "sampled":
            return -scores.log_softmax(1)[:, 0]
        return -logsigmoid(scores[:, 0]) - logsigmoid(-scores[:, 1:]).sum(1)

    def outputs(self, rows: Batch, forward: Forward) -> Outputs:
        users, items = (rows.bags[f.name].ids.long() for f in (self.model.user, self.model.item))
        return super().outputs(self._histories(users, self._stored[0][users + 1], items), forward)

    def side(self, field: Field, ids: Ids) -> Batch:
        own = torch.tensor(ids, dtype=torch.long)
        users, items = (own, NOTHING) if field == self.model.user else (NOTHING, own)
        return self._histories(users, self._stored[0][users + 1], items)

    def knows(self, users: Ids) -> NDArray[np.bool_]:
        """One whose id was kept from an earlier data set may have no event in this one."""
        return self._lines.starts[users + 1] > self._lines.starts[users]

    def stranger(self, items: pl.Series) -> Batch:
        """Its events are taken to be as far apart as the log's usually are."""
        newest = items.tail(self.model.settings.max_length)
        ids = torch.from_numpy(self.encoder.ids(self.model.item.name, newest))
        columns = ids, self._usual_gap * torch.arange(len(ids), dtype=torch.float64)
        return self._batch(columns, torch.tensor([0]), torch.tensor([len(ids)]), NOTHING)

    def keep_only_what_scoring_needs(self) -> None:
        events = self._events
        replace(events, ratings=np.ones_like(events.ratings)).write(self.context.folder)

    def _queries(self, rows: Rows, forward: Forward) -> Tensor:
        pairs = [np.empty((2, 0), np.int64)]
        for batch in rows.batches(EVENTS_A_CALL):
            pairs.append(
                np.stack([batch.bags[f.name].ids for f in (self.model.user, self.model.item)])
            )
        users, items = np.hstack(pairs)
        splits = [rows.split] if rows.dataset else SPLITS[1:]
        ends = self._lines.ends_before(users, items, [SPLITS.index(split) for split in splits])
        events = (ends - self._lines.starts[users]).clip(1, self.model.settings.max_length).sum()
        calls = max(from_all_ranks(int(events) // EVENTS_A_CALL + 1, rows.share.workers > 1))
        parts = zip(*(torch.from_numpy(c).tensor_split(calls) for c in (users, ends)), strict=True)
        return torch.cat([forward(self._histories(u, e, NOTHING))[QUERIES] for u, e in parts])

    def _histories(self, users: Tensor, ends: Tensor, candidates: Tensor) -> Batch:
        starts, *columns = self._stored
        lengths = (ends - starts[users]).clamp(max=self.model.settings.max_length)
        return self._batch(columns, ends - lengths, lengths, candidates)

    def _batch(
        self, columns: Sequence[Tensor], starts: Tensor, lengths: Tensor, candidates: Tensor
    ) -> Batch:
        (items, times), places, history = columns, spans(starts, lengths), self.model.history
        gaps = (
            times[(starts + lengths - 1).repeat_interleave(lengths, output_size=places.shape[0])]
            - times[places]
        )
        bags = {
            history.fields[0].name: Bag(items[places], lengths),
            self.model.candidates.name: Bag(candidates),
        }
        return Batch(bags, torch.zeros(lengths.shape[0], 0), gaps={history.name: gaps.float()})

    @cached_property
    def _events(self) -> Events:
        return Events.read(self.context.folder)

    @cached_property
    def _lines(self) -> Timelines:
        return Timelines.of(self._events)

    @cached_property
    def _stored(self) -> list[Tensor]:
        return [*map(torch.from_numpy, (self._lines.starts, self._lines.items, self._lines.times))]

    @cached_property
    def _usual_gap(self) -> float:
        gaps = np.diff(self._lines.times)[np.diff(self._lines.users) == 0]
        return float(np.median(gaps)) if len(gaps) else 1.0
