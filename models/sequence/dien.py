"""Deep Interest Evolution Network: one GRU finds interests, and another follows them."""

from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from crossfield.models.base import Inputs, Loss, Outputs
from crossfield.models.events import Events
from crossfield.models.features import Features
from crossfield.models.layers import Score, linear
from crossfield.models.layers.attention import dice_mlp
from crossfield.models.layers.recurrence import GRU
from crossfield.models.sequence.base import SequenceModel
from crossfield.models.settings import StackedSettings

AUXILIARY = "auxiliary loss"


@dataclass(frozen=True)
class DIENSettings(StackedSettings):
    hidden: tuple[int, ...] = (200, 80)
    """Widths of the hidden layers."""
    auxiliary: float = 0.02
    """Weight of the loss on predicting each next event, which is summed over a history."""


class Evolution(nn.Module):
    """h = GRU(e);  a = softmax_t(h_tᵀ W q);  g = AUGRU(h, a). Gives g_T and h."""

    def __init__(self, width: int, max_length: int) -> None:
        super().__init__()
        self.extract, self.evolve = GRU(width, max_length), GRU(width, max_length)
        self.w = linear(width, width, bias=False)

    def forward(self, events: Events, q: Tensor) -> tuple[Tensor, Tensor]:
        h = self.extract(events)
        a = events.softmax((h * events.spread(self.w(q))).sum(1))
        return events.last(self.evolve(events._replace(vectors=h), a)), h


def auxiliary_losses(events: Events, h: Tensor, others: Tensor) -> Tensor:
    """[B]: −Σ_t log σ<h_t, e_{t+1}> + log(1 − σ<h_t, n_t>), where n is another item."""
    following = events.vectors.roll(-1, 0)
    is_other = (others != following).any(1)
    terms = logsigmoid((h * following).sum(1)) + is_other * logsigmoid(-(h * others).sum(1))
    return -events.total(terms * (events.ages > 0))


class DIEN(SequenceModel):
    """s = Dice-MLP([g_T; x]), with a loss that makes each h_t predict the next event"""

    paper = "Zhou et al., AAAI 2019"
    Settings = DIENSettings

    def __init__(self, features: Features, settings: DIENSettings) -> None:
        super().__init__(features, settings)
        if settings.auxiliary < 0:
            raise ValueError(f"auxiliary must be at least 0, not {settings.auxiliary}.")
        lengths = (sequence.max_length for sequence in features.sequences)
        self.evolutions = nn.ModuleList(map(Evolution, self.widths, lengths, strict=True))
        width = sum(self.widths) + self.x_width
        self.deep = dice_mlp(width, settings.hidden, settings.dropout, settings.batch_norm)
        self.score = Score(self.deep.out)

    def forward(self, inputs: Inputs) -> Outputs:
        interests, auxiliary = [], inputs.dense.new_zeros(inputs.dense.shape[0])
        for evolution, (events, q) in zip(self.evolutions, self.histories(inputs), strict=True):
            interest, h = evolution(events, q)
            interests.append(interest)
            if self.training and self.settings.auxiliary:
                # Another row's event, as the batch is shuffled: so drawn by popularity, for free.
                others = events.vectors.roll(h.shape[0] // 2, 0)
                auxiliary = auxiliary + auxiliary_losses(events, h, others)
        s = self.score(self.deep(self.beside_x(interests, inputs)))
        return {self.features.target.name: s} | ({AUXILIARY: auxiliary} if self.training else {})

    def example_losses(self, outputs: Outputs, loss: Loss) -> Tensor:
        return super().example_losses(outputs, loss) + self.settings.auxiliary * outputs[AUXILIARY]
