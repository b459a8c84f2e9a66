"""Neural Collaborative Filtering: how likely a user is to take an item, from implicit feedback."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from crossfield.models.base import Inputs, Model, Table
from crossfield.models.collaborative.user_item import DotProductModel, UserItemModel
from crossfield.models.features import Features
from crossfield.models.layers import MLP, Score
from crossfield.models.settings import CheckedSettings

PAIRS_IN_CACHE = 4096  # whose hidden layers `score_all` computes at a time


@dataclass(frozen=True)
class GMFSettings(CheckedSettings):
    dim: int = 64
    """Width of each user's and item's vector: the paper's predictive factors."""


@dataclass(frozen=True)
class TowerSettings(CheckedSettings):
    dim: int = 128
    """Width of each user's and item's vector."""
    hidden: tuple[int, ...] = (128, 64)
    """Widths of the hidden layers. The last is the paper's predictive factors."""


@dataclass(frozen=True)
class NeuMFSettings(GMFSettings):
    mlp_dim: int = 128
    """Width of the vectors that feed the hidden layers."""
    hidden: tuple[int, ...] = (128, 64)
    """Widths of the hidden layers."""
    pretrain: bool = True
    """Train the two halves alone first, as the stages `gmf` and `mlp`."""
    alpha: float = 0.5
    """The pre-trained GMF's share of the first score; the MLP has the rest."""


class NeuralCF(UserItemModel):
    paper = "He et al., WWW 2017"
    task = "ranking"


class GMF(NeuralCF, DotProductModel):
    """s = h·(p_u * q_i)"""

    Settings = GMFSettings

    def __init__(self, features: Features, settings: GMFSettings) -> None:
        super().__init__(features, settings)
        self.tables = {"gmf": Table((self.user, self.item), settings.dim, pack=False)}
        self.score = Score(settings.dim)
        nn.init.ones_(self.score.weight)  # starts as a dot product

    def forward(self, inputs: Inputs) -> Tensor:
        p, q = inputs["gmf"].unbind(dim=1)
        return self.score(p * q)

    def queries(self, users: Inputs) -> Tensor:
        return pad(users["gmf"][:, 0] * self.score.weight, (0, 1), value=float(self.score.bias))

    def items(self, items: Inputs) -> Tensor:
        return pad(items["gmf"][:, 1], (0, 1), value=1)


class NCFMLP(NeuralCF):
    """s = h·tower([p_u; q_i])"""

    Settings = TowerSettings

    def __init__(self, features: Features, settings: TowerSettings) -> None:
        super().__init__(features, settings)
        if not settings.hidden:
            raise ValueError("hidden needs at least one layer.")
        fields = (self.user, self.item)
        self.tables = {"mlp": Table(fields, settings.dim, group="mlp", pack=False)}
        self.tower = MLP(2 * settings.dim, settings.hidden)
        self.score = Score(self.tower.out)

    def forward(self, inputs: Inputs) -> Tensor:
        return self.score(self.tower(inputs["mlp"].flatten(1)))

    def score_all(self, users: Inputs, items: Inputs) -> Tensor:
        # The first layer is a user's part plus an item's, so it runs once for each, not each pair.
        first, *others = self.tower
        for_user, for_item = first.get_parameter("weight").chunk(2, dim=1)
        p = users["mlp"][:, 0] @ for_user.T + first.get_parameter("bias")
        q = items["mlp"][:, 1] @ for_item.T
        rest = nn.Sequential(*others, self.score)
        return torch.cat(
            [rest(some[:, None] + q) for some in p.split(PAIRS_IN_CACHE // len(q) + 1)]
        )


class NeuMF(NeuralCF):
    """s = h·[GMF's product; the tower's output], from four separate tables."""

    Settings = NeuMFSettings

    def __init__(self, features: Features, settings: NeuMFSettings) -> None:
        super().__init__(features, settings)
        if not 0 <= settings.alpha <= 1:
            raise ValueError(f"alpha must be from 0 to 1, not {settings.alpha}.")
        self.gmf, self.mlp = self._halves()
        self.tables = self.gmf.tables | self.mlp.tables

    def forward(self, inputs: Inputs) -> Tensor:
        return self.gmf(inputs) + self.mlp(inputs)

    def score_all(self, users: Inputs, items: Inputs) -> Tensor:
        return self.gmf.score_all(users, items) + self.mlp.score_all(users, items)

    def pretraining(self) -> dict[str, Model]:
        gmf, mlp = self._halves()
        return {"gmf": gmf, "mlp": mlp} if self.settings.pretrain else {}

    @torch.no_grad()
    def start_from(self, stages: Mapping[str, Model]) -> None:
        shares = {"gmf": self.settings.alpha, "mlp": 1 - self.settings.alpha}
        for name, stage in stages.items():
            self.get_submodule(name).load_state_dict(stage.state_dict())
            for parameter in self.get_submodule(f"{name}.score").parameters():
                parameter.mul_(shares[name])

    def _halves(self) -> tuple[GMF, NCFMLP]:
        tower = TowerSettings(self.settings.mlp_dim, self.settings.hidden)
        return GMF(self.features, GMFSettings(self.settings.dim)), NCFMLP(self.features, tower)
