"""What the tasks of a user-item log have in common."""

from functools import cached_property

import numpy as np
import torch

from crossfield.models.collaborative.user_item import UserItemModel
from crossfield.models.features import Bag, Features, Field
from crossfield.pipeline.data.batch import Batch
from crossfield.pipeline.data.user_item.interactions import Ids, Interactions
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.tasks.base import Task


class UserItemTask(Task):
    model: UserItemModel
    scores_from_ratings = False  # whether an export must hold the training ratings

    @cached_property
    def interactions(self) -> Interactions:
        return Interactions.read(self.context.folder)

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
