"""Hit rate and NDCG: each held-out item is ranked against items that its user never took."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray

from crossfield.pipeline.data.manifest import FIRST_ID, SPLITS, Split
from crossfield.pipeline.data.user_item.interactions import Ids, Interactions, Pairs
from crossfield.pipeline.data.user_item.published import read_negatives
from crossfield.pipeline.data.user_item.unseen import Unseen
from crossfield.pipeline.training.task import TaskContext
from crossfield.pipeline.training.user_item.shares import summed

PAIRS_A_CALL = 1 << 14
PairScorer = Callable[[Ids, Ids], NDArray[np.number]]  # from users and items


def ranks(positives: NDArray[np.number], negatives: NDArray[np.number]) -> Ids:
    """Of each positive alone among the negatives, from 1. It loses every tie, and so does NaN."""
    beaten = np.searchsorted(np.sort(negatives), positives, side="left")
    return 1 + len(negatives) - np.where(np.isnan(positives), 0, beaten)


class HeldOut:
    """A split as queries: a user, their held-out items, and the negatives that these share."""

    def __init__(self, context: TaskContext, interactions: Interactions, split: Split) -> None:
        self._context, self._split = context, split
        pairs = Pairs.read(context.dataset, split)
        self._rows = len(pairs.users)
        candidates, catalogue = context.evaluation.candidates, interactions.ratings.shape[1]
        published = read_negatives(context.dataset) if split == "test" else None
        self._negatives: Callable[[int], Ids]  # by query
        if published is not None and candidates != "all":
            rows = np.flatnonzero(pairs.known)
            self._users, self._items = pairs.users[rows], pairs.items[rows]
            self._starts = np.arange(len(rows) + 1)
            self._negatives = lambda query: published[rows[query]]
            self._most = max(map(len, published))
            against = "the published negatives"
        else:
            matrix = pairs.matrix(interactions.ratings.shape)
            self._users, self._items = np.flatnonzero(np.diff(matrix.indptr)), matrix.indices
            self._starts = np.unique(matrix.indptr)
            self._unseen = Unseen(interactions.seen())
            if candidates == "all":
                self._negatives, self._most = self._draw, catalogue - FIRST_ID
                against = "the full catalogue, less its user's other items"
            else:
                self._negatives, self._most = cache(self._draw), min(candidates, catalogue)
                against = f"{candidates:,} sampled negatives"
        self.note = f"Each {split} item is ranked against {against}."
        if new := self._rows - len(self._items):
            self.note += f" {new:,} whose user or item is unseen in training count as misses."

    def metrics(self, score: PairScorer) -> dict[str, float]:
        """Means over all rows of the split, and over all workers."""
        k = self._context.evaluation.top_k
        found = np.concatenate([np.empty(0), *self._ranks(score)])
        hits = found[found <= k]
        totals = torch.tensor([len(hits), (1 / np.log2(hits + 1)).sum()], dtype=torch.float64)
        hit_count, gain = summed(self._context, totals)
        return {f"hr_at_{k}": hit_count / self._rows, f"ndcg_at_{k}": gain / self._rows}

    def _ranks(self, score: PairScorer) -> Iterator[Ids]:
        """Of this rank's queries. Every rank calls `score` equally often."""
        rank, workers = self._context.rank, self._context.workers
        calls = 1 + self._most // PAIRS_A_CALL
        a_round = workers * (1 + PAIRS_A_CALL // (1 + self._most))
        for first in range(0, len(self._users), a_round):
            queries = range(first + rank, min(first + a_round, len(self._users)), workers)
            positives = [self._items[self._starts[q] : self._starts[q + 1]] for q in queries]
            lists = [
                np.concatenate([own, self._negatives(query)])
                for own, query in zip(positives, queries, strict=True)
            ]
            lengths = np.array([len(candidates) for candidates in lists], np.int64)
            users = np.repeat(self._users[queries.start : queries.stop : workers], lengths)
            items = np.concatenate([self._items[:0], *lists])
            parts = map(
                score, np.array_split(users, calls), np.array_split(items, calls), strict=True
            )
            scores = np.split(np.concatenate(list(parts)), lengths.cumsum())[:-1]
            for own, scored in zip(positives, scores, strict=True):
                yield ranks(scored[: len(own)], scored[len(own) :])

    def _draw(self, query: int) -> Ids:
        """Distinct, and not drawn from the run's seed, so that all runs face the same ones."""
        user = int(self._users[query])
        count = self._unseen.counts[user]
        if count <= self._most:
            return self._unseen.items(user, np.arange(count))
        chance = np.random.default_rng((SPLITS.index(self._split), user))
        return self._unseen.items(user, chance.choice(count, self._most, replace=False))
