"""Neural Factorization Machine: an MLP on the sum of the pairs' element-wise products."""

from dataclasses import dataclass

from torch import Tensor, nn

from crossfield.models.base import Inputs
from crossfield.models.click.fm import FM
from crossfield.models.features import Features
from crossfield.models.layers import MLP, BatchNorm, Dropout, Score, bi_interaction
from crossfield.models.settings import VectorSettings


@dataclass(frozen=True)
class NFMSettings(VectorSettings):
    dim: int = 32
    """Width of each feature's vector."""
    hidden: tuple[int, ...] = (128,)
    """Widths of the hidden layers. May be empty."""
    dropout: float = 0.0
    """Share of hidden units dropped in training."""
    pair_dropout: float = 0.1
    """Share of the bi-interaction's entries dropped in training."""
    batch_norm: bool = True
    """Normalise the bi-interaction and each hidden layer over the batch."""
    pretrain: bool = False
    """Start from an FM, trained as the stage `fm`."""


class NFM(FM):
    """s = w0 + Σ w_i x_i + h·MLP(dropout(BN(Σ_{i<j} e_i * e_j)))"""

    paper = "He and Chua, SIGIR 2017"
    Settings = NFMSettings

    def __init__(self, features: Features, settings: NFMSettings) -> None:
        super().__init__(features, settings)
        self.pretrain = settings.pretrain
        self.batch_norm = BatchNorm(settings.dim) if settings.batch_norm else nn.Identity()
        self.dropout = Dropout(settings.pair_dropout)
        normalise = settings.batch_norm and bool(settings.hidden)
        self.deep = MLP(settings.dim, settings.hidden, settings.dropout, normalise)
        self.h = Score(self.deep.out, bias=False)

    def forward(self, inputs: Inputs) -> Tensor:
        bi = self.dropout(self.batch_norm(bi_interaction(inputs["vectors"])))
        return self.first_order(inputs["linear"]) + self.h(self.deep(bi))
