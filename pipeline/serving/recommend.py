"""The best items that a user has not seen, from tiles of the user × item scores."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
import polars as pl
import torch
from torch import Tensor

from crossfield.models.base import Inputs
from crossfield.models.features import Field
from crossfield.pipeline.data.manifest import FIRST_ID
from crossfield.pipeline.data.raw.canonical import canonical_frame
from crossfield.pipeline.data.user_item.interactions import Ids
from crossfield.pipeline.data.user_item.titles import read_titles
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.onednn import OneDnnLinear
from crossfield.pipeline.serving.scorer import Scorer
from crossfield.pipeline.serving.tables import series_of
from crossfield.pipeline.tasks.user_item import UserItemTask

TILE_USERS, TILE_ITEMS = 1024, 4096
MOST_TOP = 10_000


class Recommender:
    """A row's `source` is "model", or else "popular", which has no score."""

    def __init__(self, scorer: Scorer) -> None:
        if not isinstance(scorer.task, UserItemTask):
            raise UserError(
                "Only a model of users and items, such as neumf or mf, can recommend. "
                "To score candidates with this one, use `crossfield predict`."
            )
        self._scorer, self._task, self._model = scorer, scorer.task, scorer.task.model
        interactions = self._task.interactions
        self._seen, self._popularity = interactions.seen(), interactions.popularity()
        self._users = pl.Series(scorer.encoder.values(self._model.user.name))
        self._items = pl.Series(scorer.encoder.values(self._model.item.name))
        self._titles = read_titles(scorer.source.encoding)
        bounds = [*range(FIRST_ID, len(self._items), TILE_ITEMS), len(self._items)]
        self._item_tiles = [
            (start, stop, self._side(self._model.item, np.arange(start, stop)))
            for start, stop in pairwise(bounds)
        ]
        self.users = len(self._users) - FIRST_ID
        titled = () if self._titles is None else ("title",)
        self.columns = ("user", "rank", "item", *titled, "source", "score")

    def recommend(self, users: Iterable[object] | None, top: int) -> Iterator[pl.DataFrame]:
        """For these users in order, or for all known ones. An unknown user gets popular items."""
        if not 1 <= top <= MOST_TOP:
            raise UserError(f"top must be from 1 to {MOST_TOP:,}, not {top}.")
        names = self._users[FIRST_ID:] if users is None else self._canonical(users)
        for start in range(0, len(names) or 1, TILE_USERS):
            some = names[start : start + TILE_USERS]
            yield self._frame(some, self._scorer.encoder.ids(self._model.user.name, some), top)

    def _canonical(self, users: Iterable[object]) -> pl.Series:
        """As the log's ids were read, so that 7.0 is 7."""
        schema, name = self._scorer.encoder.schema, self._model.user.name
        alone = schema.model_copy(
            update={"columns": {name: schema.columns[name]}, "side_files": {}}
        )
        cells = series_of(name, list(users), schema.columns[name])
        return canonical_frame(cells.to_frame(name), alone)[name]

    def _frame(self, names: pl.Series, users: Ids, top: int) -> pl.DataFrame:
        known = users >= FIRST_ID
        outputs, items = self._best(users, known, top)
        (scores,) = self._task.scores(dict.fromkeys(self._task.objectives, outputs)).values()
        rows, places = np.nonzero(outputs.numpy() > -np.inf)  # fewer where few items are unseen
        chosen, by_model = items.numpy()[rows, places], pl.Series(known[rows])
        columns = {
            "user": names.gather(rows),
            "rank": places + 1,
            "item": self._items.gather(chosen),
        }
        if self._titles is not None:
            columns["title"] = self._titles.gather(chosen)
        return pl.DataFrame(columns).with_columns(
            source=pl.when(by_model).then(pl.lit("model")).otherwise(pl.lit("popular")),
            score=pl.when(by_model).then(pl.Series(scores.numpy()[rows, places])),
        )

    @torch.no_grad()
    def _best(self, users: Ids, known: np.ndarray, top: int) -> tuple[Tensor, Tensor]:
        """The highest outputs of each user, and their items."""
        user_side, seen = self._side(self._model.user, users), self._seen[users]
        best, best_items = torch.empty(len(users), 0), torch.empty(len(users), 0, dtype=torch.long)
        for start, stop, item_side in self._item_tiles:
            with OneDnnLinear():
                tile = self._model.score_all(user_side, item_side).contiguous()
            tile.numpy()[~known] = self._popularity[start:stop]
            tile.numpy()[seen[:, start:stop].nonzero()] = -np.inf
            outputs, places = tile.topk(min(top, stop - start))
            items = torch.cat([best_items, start + places], dim=1)
            best, places = torch.cat([best, outputs], dim=1).topk(min(top, items.shape[1]))
            best_items = items.gather(1, places)
        return best, best_items

    def _side(self, field: Field, ids: Ids) -> Inputs:
        """The lookups for some users, or for some items."""
        return self._scorer.inputs(self._task.side(field, ids))
