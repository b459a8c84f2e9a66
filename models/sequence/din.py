"""Deep Interest Network: the candidate decides how much each earlier event counts."""

from dataclasses import dataclass

from torch import Tensor, nn

from crossfield.models.base import Inputs
from crossfield.models.features import Features
from crossfield.models.layers import Score
from crossfield.models.layers.attention import TargetAttention, dice_mlp
from crossfield.models.sequence.base import SequenceModel
from crossfield.models.settings import StackedSettings


@dataclass(frozen=True)
class DINSettings(StackedSettings):
    hidden: tuple[int, ...] = (200, 80)
    """Widths of the hidden layers."""
    attention: tuple[int, ...] = (32,)
    """Widths of the layers that weigh an event. The paper's 36 is slower to normalise on CPUs."""
    softmax: bool = False
    """Make each history's weights sum to 1, as the authors' code does and their paper does not."""


class DIN(SequenceModel):
    """w_t = MLP([e_t; q; e_t − q; e_t * q]);  s = Dice-MLP([Σ w_t e_t; x])"""

    paper = "Zhou et al., KDD 2018"
    Settings = DINSettings

    def __init__(self, features: Features, settings: DINSettings) -> None:
        super().__init__(features, settings)
        if not settings.attention:
            raise ValueError("attention needs at least one layer, as in model.attention=[32].")
        self.attention = nn.ModuleList(
            TargetAttention(width, settings.attention, settings.softmax) for width in self.widths
        )
        width = sum(self.widths) + self.x_width
        self.deep = dice_mlp(width, settings.hidden, settings.dropout, settings.batch_norm)
        self.score = Score(self.deep.out)

    def forward(self, inputs: Inputs) -> Tensor:
        each = zip(self.attention, self.histories(inputs), strict=True)
        interests = [events.sum(weigh(events, q)) for weigh, (events, q) in each]
        return self.score(self.deep(self.beside_x(interests, inputs)))
