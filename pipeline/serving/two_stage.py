"""Answers a request for recommendations: retrieves items, and has a ranker reorder them."""

import contextlib
from typing import Any

import numpy as np
import polars as pl

from crossfield.pipeline.config.schema import Tower
from crossfield.pipeline.data.raw.layout import Wanted
from crossfield.pipeline.data.raw.side import join_side_files
from crossfield.pipeline.data.user_item.catalogue import Catalogue
from crossfield.pipeline.errors import UserError, suggestion
from crossfield.pipeline.serving.online import OnlineModel
from crossfield.pipeline.serving.recommend import Recommender, check_top
from crossfield.pipeline.serving.requests import Row, ToRecommend, ToScore
from crossfield.pipeline.serving.tables import canonical_ids
from crossfield.pipeline.tasks.user_item import UserItemTask

_TOWERS: tuple[Tower, ...] = ("user", "item")


class TwoStage:
    """Once built, it reads no file again."""

    def __init__(self, model: OnlineModel, ranker: OnlineModel | None, candidates: int) -> None:
        if isinstance(task := model.scorer.task, UserItemTask):
            task.encoder = model.encoder  # with the side files that are being served
        self._recommender = Recommender(model.scorer, indexed=not model.fresher_files)
        self.ranking = ranker and Ranking(model, ranker)
        self._candidates = candidates
        items = self.recommend(ToRecommend("anyone", None, 1, {}))["items"]
        with contextlib.suppress(UserError):  # some models take no history
            self.recommend(ToRecommend(None, items, 1, {}))
        if ranker:
            ranker.unseen.take()

    def recommend(self, request: ToRecommend) -> dict[str, list[Any]]:
        check_top(request.top)
        if request.shared and not self.ranking:
            raise UserError("shared is for a ranker, and this server has no --ranker.")
        count = max(request.top, self._candidates) if self.ranking else request.top
        if request.history is None:
            found = next(self._recommender.recommend([request.user], count))
        else:
            found, _ = self._recommender.from_history(request.history, count)
        items, scores = found["item"], found["score"]
        if self.ranking and len(items):
            ranked = self.ranking.scores(request, items)
            best = np.argsort(-ranked, kind="stable")[: request.top]
            items, scores = items.gather(best), pl.Series(ranked[best])
        return {"items": items.to_list(), "scores": scores.to_list()}


class Ranking:
    """Makes a ranker's rows. A field that nothing gives is missing, unless `shared` has it."""

    def __init__(self, model: OnlineModel, ranker: OnlineModel) -> None:
        self._ranker, self._schema = ranker, ranker.encoder.schema
        self._wanted = Wanted(self._schema, need_label=False)
        required = self._wanted.lacking(())
        self._user, self._item = (_Side(tower, model, ranker, required) for tower in _TOWERS)
        if self._item.key is None:
            [item] = model.encoder.schema.named("item")
            raise UserError(f"The ranker has no column {item}, so it cannot tell items apart.")
        self._histories = self._schema.histories_of(self._item.key)
        known = {self._user.key, self._item.key, *self._user.features, *self._item.features}
        self.from_shared = [name for name in required if name not in known]

    def scores(self, request: ToRecommend, items: pl.Series) -> np.ndarray:
        """Of the ranker's first target."""
        user = self._user.columns([request.user])
        shared = dict.fromkeys(self.from_shared) | {name: of[0] for name, of in user.items()}
        if request.history:
            shared |= self._sequences(request.history)
        own = self._item.columns(items.to_list())
        rows = [dict(zip(own, cells, strict=True)) for cells in zip(*own.values(), strict=True)]
        return self._ranker.score(ToScore(rows, shared | self._named(request.shared)))[0]

    def _sequences(self, history: list[Any]) -> Row:
        """Each of the ranker's sequences of the user's items, with what it lists beside them."""
        lists: Row = {}
        item = self._item.key
        assert item
        for name, columns in self._histories.items():
            events = history[-self._schema.columns[name].max_length :]
            keys = {item: canonical_ids(events, self._schema, item)}
            joined = join_side_files(keys, self._schema, [*columns])
            known = self._item.columns(events) | {n: of.to_list() for n, of in joined.items()}
            lists |= {to: known.get(of, [None] * len(events)) for of, to in columns.items()}
        return lists

    def _named(self, shared: Row) -> Row:
        keys = list(shared)
        places = self._wanted.by_name(keys)
        for place in {*range(len(keys))} - {*places.values()}:
            hint = suggestion(keys[place], self._wanted.inputs)
            raise UserError(f"shared: the ranker has no field {keys[place][:40]!r}. {hint}")
        return {name: shared[keys[place]] for name, place in places.items()}


class _Side:
    """The ranker's columns of users or of items: from its catalogue, or else the retriever's."""

    def __init__(
        self, tower: Tower, model: OnlineModel, ranker: OnlineModel, required: list[str]
    ) -> None:
        encoder = ranker.encoder if ranker.encoder.schema.named(tower) else model.encoder
        self._schema, wanted = encoder.schema, Wanted(ranker.encoder.schema, need_label=False)
        columns = self._schema.columns
        names = [
            name
            for name, side in self._schema.towers.items()
            if side == tower and columns[name].role != "sequence" and not columns[name].source
        ]
        theirs = {name: names[place] for name, place in wanted.by_name(names).items()}
        [key] = self._schema.named(tower)
        self.key = next((n for n, of in theirs.items() if of == key and n in wanted.inputs), None)
        self.features = {name: of for name, of in theirs.items() if name in required and of != key}
        self._catalogue = Catalogue(encoder, tower) if self.features else None

    def columns(self, values: list[Any]) -> dict[str, list[Any]]:
        """As a request would give them."""
        columns = {self.key: values} if self.key else {}
        if self._catalogue:
            texts = canonical_ids(values, self._schema, self._catalogue.key)
            frame = self._catalogue.frame(self._catalogue.find(texts))
            columns |= {name: _cells(frame, of) for name, of in self.features.items()}
        return columns


def _cells(frame: pl.DataFrame, name: str) -> list[Any]:
    if f"{name}/weights" not in frame:
        return frame[name].to_list()
    bags = frame.select(name, f"{name}/weights").iter_rows()
    return [[f"{value}:{weight}" for value, weight in zip(*bag, strict=True)] for bag in bags]
