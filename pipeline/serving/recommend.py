"""The best items that a user has not seen: from tiles of all scores, or from an export's index."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
import torch
from scipy.sparse import csr_array
from torch import Tensor

from crossfield.models.collaborative.user_item import DotProductModel
from crossfield.models.features import Field
from crossfield.pipeline.data.batch import Batch
from crossfield.pipeline.data.manifest import FIRST_ID
from crossfield.pipeline.data.user_item.catalogue import Catalogue
from crossfield.pipeline.data.values import ValueTable
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.onednn import OneDnnLinear
from crossfield.pipeline.serving.layout import INDEX_FILE
from crossfield.pipeline.serving.scorer import Scorer
from crossfield.pipeline.serving.tables import canonical_ids
from crossfield.pipeline.tasks.user_item import UserItemTask

if TYPE_CHECKING:
    from crossfield.pipeline.serving.item_index import ItemIndex

TILE_USERS, TILE_ITEMS = 256, 16_384
MOST_TOP = 10_000
INDEXED_FROM_ITEMS, INDEX_QUERIES = 100_000, 400

Best = tuple[np.ndarray, np.ndarray]  # [users, top]: outputs, which are −∞ past the last, and items


class Recommender:
    """A row's `source` is "model", or else "popular", which has no score."""

    def __init__(self, scorer: Scorer, indexed: bool = True) -> None:
        """Without `indexed`, an export's index is passed over, as when its items have changed."""
        self._indexed = indexed
        if not isinstance(scorer.task, UserItemTask):
            raise UserError(
                "Only a model of users and items, such as sasrec, neumf or mf, can recommend. "
                "To score candidates with this one, use `crossfield predict`."
            )
        self._scorer, self._task, self._model = scorer, scorer.task, scorer.task.model
        self._users, self._items = map(self._task.values, (self._model.user, self._model.item))
        interactions = self._task.interactions
        self._seen, popularity = interactions.seen(), interactions.popularity()[FIRST_ID:]
        self._seen.resize(len(self._users), len(self._items))
        self._popular = FIRST_ID + np.argsort(-popularity, kind="stable")[:MOST_TOP]
        self._titles = Catalogue(scorer.encoder, "item").titles()
        self.users = len(self._users) - FIRST_ID
        titled = () if self._titles is None else ("title",)
        self.columns = ("user", "rank", "item", *titled, "source", "score")

    def recommend(self, users: Iterable[object] | None, top: int) -> Iterator[pl.DataFrame]:
        """For these users in order, or for all known ones. An unknown user gets popular items."""
        check_top(top)
        user = self._model.user
        names = self._users[FIRST_ID:] if users is None else self._canonical(user, users)
        if names.has_nulls():
            raise UserError(f"A {user.name} is empty.")
        for start in range(0, len(names) or 1, TILE_USERS):
            ids = self._numbers[user].find(some := names[start : start + TILE_USERS])
            best = self._best(self._task.side(user, ids), self._seen[ids], top)
            yield self._frame(some, self._task.knows(ids), best)

    def from_history(self, items: Iterable[object], top: int) -> tuple[pl.DataFrame, int]:
        """For someone with these items, oldest first; and how many unknown ones were skipped."""
        check_top(top)
        names = self._canonical(self._model.item, items)
        known = (ids := self._numbers[self._model.item].find(names)) >= FIRST_ID
        seen = csr_array((known[known], (0 * ids[known], ids[known])), (1, len(self._items)))
        best = self._best(self._task.stranger(names.filter(known)), seen, top)
        return self._frame(names.clear(1), known.any(keepdims=True), best), int((~known).sum())

    @torch.no_grad()
    def write_index(self) -> dict[str, Any] | None:
        """Into the export, if its catalogue is large and its model can use one."""
        if not isinstance(self._model, DotProductModel) or len(self._items) < INDEXED_FROM_ITEMS:
            return None
        from crossfield.pipeline.serving.item_index import TOP, ItemIndex

        users = FIRST_ID + np.random.default_rng(0).choice(
            self.users, INDEX_QUERIES, self.users < INDEX_QUERIES
        )
        queries = self._user_side(self._task.side(self._model.user, users))
        items = torch.cat([vectors for _, vectors in self._item_tiles])
        index, recall = ItemIndex.build(items.numpy(), queries.numpy())
        index.write(self._scorer.source.folder / INDEX_FILE)
        return {"items": len(items), "top": TOP, "recall": recall}

    def _canonical(self, field: Field, values: Iterable[object]) -> pl.Series:
        return canonical_ids(values, self._scorer.encoder.schema, field.name)

    def _frame(self, names: pl.Series, known: np.ndarray, best: Best) -> pl.DataFrame:
        outputs, items = best
        popular = self._popular[: items.shape[1]]
        outputs[~known], items[~known, : len(popular)] = -np.inf, popular
        outputs[~known, : len(popular)] = 0
        (scores,) = self._task.scores(
            dict.fromkeys(self._task.objectives, torch.from_numpy(outputs))
        ).values()
        rows, places = np.nonzero(outputs > -np.inf)  # fewer where few items are unseen
        chosen, by_model = items[rows, places], known[rows]
        columns = {
            "user": names.gather(rows),
            "rank": places + 1,
            "item": self._items.gather(chosen),
        }
        if self._titles is not None:
            columns["title"] = self._titles.gather(chosen)
        columns["source"] = pl.Series(["popular", "model"]).gather(by_model.astype(int))
        columns["score"] = pl.Series(
            np.where(by_model, scores.numpy()[rows, places], np.nan), nan_to_null=True
        )
        return pl.DataFrame(columns)

    @torch.no_grad()
    def _best(self, users: Batch, seen: csr_array, top: int) -> Best:
        side = self._user_side(users)
        if self._index and (found := self._best_in_index(self._index, side.numpy(), seen, top)):
            return found
        rows, taken = seen.nonzero()
        best, best_items = (
            torch.empty(seen.shape[0], 0),
            torch.empty(seen.shape[0], 0, dtype=torch.long),
        )
        for start, item_side in self._item_tiles:
            with OneDnnLinear():
                score_all = (
                    torch.nn.functional.linear
                    if isinstance(side, Tensor)
                    else self._model.score_all
                )
                tile = score_all(side, item_side).contiguous()
            here = (taken >= start) & (taken < start + tile.shape[1])
            tile.numpy()[rows[here], taken[here] - start] = -np.inf
            outputs, places = tile.topk(min(top, tile.shape[1]))
            items = torch.cat([best_items, start + places], dim=1)
            best, places = torch.cat([best, outputs], dim=1).topk(min(top, items.shape[1]))
            best_items = items.gather(1, places)
        return best.numpy(), best_items.numpy()

    def _best_in_index(
        self, index: ItemIndex, queries: np.ndarray, seen: csr_array, top: int
    ) -> Best | None:
        """None if it finds too few unseen items for some user."""
        best, best_items = (
            np.empty((len(queries), top), np.float32),
            np.empty((len(queries), top), int),
        )
        for row, taken in enumerate(np.split(seen.indices, seen.indptr[1:-1])[: len(queries)]):
            (outputs,), (items,) = index.search(queries[row : row + 1], top + len(taken))
            kept = np.flatnonzero((items >= 0) & ~np.isin(items + FIRST_ID, taken))[:top]
            if len(kept) < top:
                return None
            best[row], best_items[row] = outputs[kept], items[kept] + FIRST_ID
        return best, best_items

    def _user_side(self, users: Batch) -> Any:
        """Vectors if the model is a dot product, and else the lookups."""
        inputs = self._scorer.inputs(users)
        return self._model.queries(inputs) if isinstance(self._model, DotProductModel) else inputs

    @cached_property
    def _item_tiles(self) -> list[tuple[int, Any]]:
        model, tiles = self._model, []
        for start in range(FIRST_ID, len(self._items), TILE_ITEMS):
            ids = np.arange(start, min(start + TILE_ITEMS, len(self._items)))
            inputs = self._scorer.inputs(self._task.side(model.item, ids))
            tiles.append(
                (start, model.items(inputs) if isinstance(model, DotProductModel) else inputs)
            )
        return tiles

    @cached_property
    def _numbers(self) -> dict[Field, ValueTable]:
        return {
            self._model.user: ValueTable(self._users),
            self._model.item: ValueTable(self._items),
        }

    @cached_property
    def _index(self) -> ItemIndex | None:
        if not (self._indexed and (file := self._scorer.source.folder / INDEX_FILE).exists()):
            return None
        from crossfield.pipeline.serving.item_index import ItemIndex

        return ItemIndex.read(file)


def check_top(top: int) -> None:
    if not 1 <= top <= MOST_TOP:
        raise UserError(f"top must be from 1 to {MOST_TOP:,}, not {top}.")
