"""What the tasks of a user-item log have in common."""

from functools import cached_property

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array

from crossfield.models.collaborative.user_item import UserItemModel
from crossfield.models.features import Bag, Features, Field
from crossfield.pipeline.data.batch import Batch
from crossfield.pipeline.data.encoder import Encoder
from crossfield.pipeline.data.manifest import FIRST_ID
from crossfield.pipeline.data.user_item.interactions import Ids, Interactions, Pairs, pattern
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.tasks.base import Task, Training


class LogTask(Task):
    """Knows which items each user has taken."""

    scores_from_ratings = False  # whether an export must hold the training ratings

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.context.folder, self.context.encoding)

    @cached_property
    def interactions(self) -> Interactions:
        return Interactions.read(self.context.folder)

    def trained_pairs(self, source: Training) -> csr_array:
        if source.splits == ("train",):
            return self.interactions.ratings
        return Pairs.of_splits(source.dataset, source.splits).matrix(
            self.interactions.ratings.shape
        )

    def taken(self, trained: csr_array) -> csr_array:
        """True for these pairs and those of the training split, whatever their ratings."""
        return pattern(trained) + pattern(self.interactions.ratings)

    def refuse_histories_of_items(self) -> None:
        """An item's stored history holds its held-out rows, which would give the answer away."""
        for sequence in self.context.encoding.sequences:
            if sequence.by and sequence.name in self.model.features.of_item:
                raise UserError(
                    f"{sequence.name} is built by {sequence.by}, so it describes the item. This "
                    "model sets a row against other items, whose histories at the row's time it "
                    f"does not have. Set data.columns.{sequence.name}=ignored."
                )

    def keep_only_what_scoring_needs(self) -> None:
        """Recommending needs to know which items a user has seen, and few models the ratings."""
        pairs = self.interactions
        super().keep_only_what_scoring_needs()
        (pairs if self.scores_from_ratings else pairs.without_ratings()).write(self.context.folder)


class UserItemTask(LogTask):
    """Its model can rank a whole catalogue."""

    model: UserItemModel

    def values(self, field: Field) -> pl.Series:
        """The text of each user or item that `side` knows, by its number."""
        return pl.Series(self.encoder.values(field.name))

    def knows(self, users: Ids) -> NDArray[np.bool_]:
        """Whether the model has anything to go by for each of these users."""
        return users >= FIRST_ID

    def stranger(self, items: pl.Series) -> Batch:
        """As `side`, for someone who is known only by these items, oldest first."""
        raise UserError(
            "This model knows only the users that it was trained on. To recommend from a "
            "history, train sasrec, hstu, or two_tower with a sequence of items."
        )

    def side(self, field: Field, ids: Ids) -> Batch:
        """Some users, or some items, as `score_all` needs them."""
        pair = (ids, np.zeros_like(ids))
        return pair_batch(self.model.features, *(pair if field == self.model.user else pair[::-1]))

    def refuse_row_weights(self) -> None:
        if names := self.context.encoding.raw.named("weight"):
            raise UserError(
                f"This model takes no row weights. Set data.columns.{names[0]}=ignored."
            )


def pair_batch(features: Features, users: Ids, items: Ids) -> Batch:
    assert features.user and features.item
    ids = {features.user.name: users, features.item.name: items}
    bags = {name: Bag(torch.from_numpy(column.astype(np.int32))) for name, column in ids.items()}
    return Batch(bags, torch.empty(len(users), 0))
