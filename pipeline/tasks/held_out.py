"""Hit rate and NDCG: each held-out item is ranked against items that its user never took."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
from numpy.typing import NDArray

from crossfield.models.collaborative.user_item import UserItemModel
from crossfield.pipeline.config.evaluation import EvaluationSettings
from crossfield.pipeline.data.manifest import FIRST_ID, SPLITS
from crossfield.pipeline.data.user_item.interactions import Ids, Interactions, Pairs
from crossfield.pipeline.data.user_item.published import read_negatives
from crossfield.pipeline.data.user_item.unseen import Unseen
from crossfield.pipeline.ranks import from_all_ranks
from crossfield.pipeline.tasks.base import Rows

PAIRS_A_CALL = 1 << 14
PairScorer = Callable[[Ids, Ids], NDArray[np.number]]  # from users and items


def ranks(positives: NDArray[np.number], negatives: NDArray[np.number]) -> Ids:
    """Of each positive alone among the negatives, from 1. It loses every tie, and so does NaN."""
    beaten = np.searchsorted(np.sort(negatives), positives, side="left")
    return 1 + len(negatives) - np.where(np.isnan(positives), 0, beaten)


class HeldOut:
    """A split as queries: a user, their held-out items, and the negatives that these share."""

    def __init__(
        self, source: Rows, model: UserItemModel, known: Interactions, settings: EvaluationSettings
    ) -> None:
        self._share, self._split, self._top_k = source.share, source.split, settings.top_k
        pairs, split = _distinct_pairs(source, model), source.split
        self.rows = len(pairs.users)
        candidates, catalogue = settings.candidates, known.ratings.shape[1]
        published = read_negatives(source.dataset) if source.dataset and split == "test" else None
        self._negatives: Callable[[int], Ids]  # by query
        if published is not None and candidates != "all":
            rows = np.flatnonzero(pairs.known)
            self._users, self._items = pairs.users[rows], pairs.items[rows]
            self._starts = np.arange(len(rows) + 1)
            self._negatives = lambda query: published[rows[query]]
            self._most = max(map(len, published))
            against = "the published negatives"
        else:
            matrix = pairs.matrix(known.ratings.shape)
            self._users, self._items = np.flatnonzero(np.diff(matrix.indptr)), matrix.indices
            self._starts = np.unique(matrix.indptr)
            self._unseen = Unseen(known.seen() + matrix.astype(bool))
            if candidates == "all":
                self._negatives, self._most = self._draw, catalogue - FIRST_ID
                against = "the full catalogue, less its user's other items"
            else:
                self._negatives, self._most = cache(self._draw), min(candidates, catalogue)
                against = f"{candidates:,} sampled negatives"
        self.note = f"Each {split} item is ranked against {against}."
        if new := self.rows - len(self._items):
            self.note += f" {new:,} whose user or item is unseen in training count as misses."

    def metrics(self, score: PairScorer) -> dict[str, float]:
        """Means over all rows of the split, and over all workers."""
        if not self.rows:
            return {}
        k = self._top_k
        found = np.concatenate([np.empty(0), *self._ranks(score)])
        hits = found[found <= k]
        totals = len(hits), (1 / np.log2(hits + 1)).sum()
        hit_count, gain = np.sum(from_all_ranks(totals, self._share.workers > 1), axis=0).tolist()
        return {f"hr_at_{k}": hit_count / self.rows, f"ndcg_at_{k}": gain / self.rows}

    def _ranks(self, score: PairScorer) -> Iterator[Ids]:
        """Of this rank's queries. Every rank calls `score` equally often."""
        rank, workers = self._share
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


def _distinct_pairs(source: Rows, model: UserItemModel) -> Pairs:
    """Of all ranks, in order. Unseen values share one id, so their rows all count."""
    own = [np.empty((2, 0), np.int64)]
    for batch in source.batches(PAIRS_A_CALL):
        own.append(np.stack([batch.bags[field.name].ids for field in (model.user, model.item)]))
    users, items = np.hstack(from_all_ranks(np.hstack(own), source.share.workers > 1))
    kept = np.minimum(users, items) < FIRST_ID
    kept[np.unique(users << 32 | items, return_index=True)[1]] = True
    return Pairs(users[kept], items[kept], np.ones(kept.sum(), np.float32))
