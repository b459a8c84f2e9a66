"""Hit rate and NDCG: each held-out item is ranked against items that its user never took."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from crossfield.models.collaborative.user_item import UserItemModel
from crossfield.pipeline.config.evaluation import EvaluationSettings
from crossfield.pipeline.data.manifest import FIRST_ID, SPLITS
from crossfield.pipeline.data.user_item.interactions import Ids, Interactions, Pairs, pattern
from crossfield.pipeline.data.user_item.published import read_negatives
from crossfield.pipeline.data.user_item.unseen import Unseen
from crossfield.pipeline.ranks import from_all_ranks
from crossfield.pipeline.tasks.base import Rows

PAIRS_A_CALL = 1 << 14
TILE_QUERIES, TILE_ITEMS, TILE_LISTED = 256, 4096, 256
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
        (pairs, self._own), split = _distinct_pairs(source, model), source.split
        self.rows, self.own_rows = len(pairs.users), len(self._own)
        candidates, catalogue = settings.candidates, known.ratings.shape[1]
        published = read_negatives(source.dataset) if source.dataset and split == "test" else None
        self._negatives: Callable[[int], Ids]  # by query
        self._against_all = candidates == "all"
        if published is not None and candidates != "all":
            rows = np.flatnonzero(pairs.known)
            self._users, self._items = pairs.users[rows], pairs.items[rows]
            self._starts, self._source_rows = np.arange(len(rows) + 1), pairs.ratings[rows]
            self._negatives = lambda query: published[rows[query]]
            self._most = max(map(len, published))
            against = "the published negatives"
        else:
            matrix = pairs.matrix(known.ratings.shape)
            self._users, self._items = np.flatnonzero(np.diff(matrix.indptr)), matrix.indices
            self._starts, self._source_rows = np.unique(matrix.indptr), matrix.data
            self._seen = known.seen() + pattern(matrix)
            self._unseen = Unseen(self._seen)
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
        return self._means(self._ranks(score))

    def metrics_of_vectors(self, queries: Tensor, items: Tensor) -> dict[str, float]:
        """Likewise for dot products, from a query for each of this rank's rows of the source."""
        assert len(queries) == self.own_rows
        return self._means(self._vector_ranks(queries, items))

    def _means(self, ranks: Iterator[Ids]) -> dict[str, float]:
        if not self.rows:
            return {}
        k = self._top_k
        found = np.concatenate([np.empty(0), *ranks])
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

    def _vector_ranks(self, queries: Tensor, items: Tensor) -> Iterator[Ids]:
        rows, of_item = self._source_rows - self._own.start, np.arange(len(self._users))
        own = np.flatnonzero((rows >= 0) & (rows < len(queries)))
        of_item = of_item.repeat(np.diff(self._starts))
        for some in np.array_split(own, len(own) // TILE_QUERIES + 1):
            q, numbers = queries[rows[some].tolist()], of_item[some]
            bar = (q * items[self._items[some].tolist()]).sum(1, keepdim=True).numpy()
            tiles = (self._all_scores if self._against_all else self._listed_scores)(
                q, items, numbers
            )
            yield sum(
                (t.shape[1] - np.count_nonzero(t < bar, 1) for t in tiles),
                np.ones(len(q), np.int64),
            )

    def _all_scores(self, q: Tensor, items: Tensor, queries: Ids) -> Iterator[np.ndarray]:
        """Of each query's negatives, in tiles that are padded with −∞."""
        rows, seen = self._seen[self._users[queries]].nonzero()
        for start in range(FIRST_ID, len(items), TILE_ITEMS):
            tile = (q @ items[start : start + TILE_ITEMS].T).numpy()
            here = (seen >= start) & (seen < start + TILE_ITEMS)
            tile[rows[here], seen[here] - start] = -np.inf
            yield tile

    def _listed_scores(self, q: Tensor, items: Tensor, queries: Ids) -> Iterator[np.ndarray]:
        lists = np.zeros((len(queries), self._most), np.int64)
        for row, negatives in zip(lists, map(self._negatives, queries.tolist()), strict=True):
            row[: len(negatives)] = negatives
        for part in np.array_split(lists, self._most // TILE_LISTED + 1, axis=1):
            yield np.where(part, (items[part] @ q[:, :, None])[:, :, 0].numpy(), -np.inf)

    def _draw(self, query: int) -> Ids:
        """Distinct, and not drawn from the run's seed, so that all runs face the same ones."""
        user = int(self._users[query])
        count = self._unseen.counts[user]
        if count <= self._most:
            return self._unseen.items(user, np.arange(count))
        chance = np.random.default_rng((SPLITS.index(self._split), user))
        return self._unseen.items(user, chance.choice(count, self._most, replace=False))


def _distinct_pairs(source: Rows, model: UserItemModel) -> tuple[Pairs, range]:
    """Of all ranks, in order, each rated with its row's number; and this rank's rows.

    Unseen values share one id, so their rows all count.
    """
    own = [np.empty((2, 0), np.int64)]
    for batch in source.batches(PAIRS_A_CALL):
        own.append(np.stack([batch.bags[field.name].ids for field in (model.user, model.item)]))
    by_rank = from_all_ranks(np.hstack(own), source.share.workers > 1)
    users, items = np.hstack(by_rank)
    starts = np.cumsum([0, *(part.shape[1] for part in by_rank)])[source.share.rank :]
    kept = np.minimum(users, items) < FIRST_ID
    kept[np.unique(users << 32 | items, return_index=True)[1]] = True
    return Pairs(users[kept], items[kept], np.flatnonzero(kept)), range(*starts[:2])
