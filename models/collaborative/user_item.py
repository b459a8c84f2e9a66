"""What the models of a user-item log have in common."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from crossfield.models.base import Inputs, Model
from crossfield.models.features import Features, Field

RATED, ASKED = "rated", "asked"  # a reconstructor's fields: what it is shown, and what it predicts


class UserItemModel(Model):
    """Sees the user and the item, and no other feature."""

    def __init__(self, features: Features, settings: Any) -> None:
        super().__init__(features, settings)
        if features.user is None or features.item is None:
            raise ValueError(
                "needs a user-item log. Give two columns the roles user and item, "
                "or start from the preset movielens-ratings or movielens-ranking."
            )
        self.user, self.item = features.user, features.item

    def score_all(self, users: Inputs, items: Inputs) -> Tensor:
        """[U, I]: `forward` for every pair, unclipped, from one lookup for each side."""
        raise NotImplementedError

    def computed(self, field: Field) -> Callable[[Inputs], Tensor] | None:
        """What gives the users' or the items' vectors, if they are not rows of a table."""
        return None


class DotProductModel(UserItemModel):
    """An output is <query, item>, so an index can find the highest."""

    def queries(self, users: Inputs) -> Tensor:
        raise NotImplementedError

    def items(self, items: Inputs) -> Tensor:
        raise NotImplementedError

    def score_all(self, users: Inputs, items: Inputs) -> Tensor:
        return self.queries(users) @ self.items(items).T


class RatingModel(UserItemModel):
    """Works in standard deviations about the mean rating, so one recipe suits any scale."""

    def __init__(self, features: Features, settings: Any) -> None:
        super().__init__(features, settings)
        self.scale = features.ratings
        if self.scale.lowest == self.scale.highest:
            raise ValueError(
                f"predicts ratings, and every training rating is {self.scale.lowest:g}. "
                "For a log without ratings, use gmf, ncf_mlp or neumf."
            )

    def rating(self, standard: Tensor) -> Tensor:
        return self.scale.mean + self.scale.spread * standard

    def clipped(self, rating: Tensor) -> Tensor:
        """Outside training, a prediction stays within the ratings that were given."""
        return rating if self.training else rating.clamp(self.scale.lowest, self.scale.highest)


class Reconstructor(RatingModel):
    """An example is r, all the ratings of one item or of one user."""

    task = "reconstruction"
    by_item: bool  # whether an example is an item

    @property
    def example(self) -> Field:
        """Whose ratings r holds."""
        return self.item if self.by_item else self.user

    @property
    def entry(self) -> Field:
        """What r has an entry for."""
        return self.user if self.by_item else self.item
