"""DeepFM: an FM and an MLP on the same vectors."""

from torch import Tensor

from crossfield.models.base import Inputs
from crossfield.models.click.fm import FM
from crossfield.models.features import Features
from crossfield.models.layers import MLP, Score, pair_sum
from crossfield.models.settings import DeepSettings


class DeepFM(FM):
    """s = w0 + Σ w_i x_i + Σ_{i<j} <e_i, e_j> + MLP(e)"""

    paper = "Guo et al., IJCAI 2017"
    Settings = DeepSettings

    def __init__(self, features: Features, settings: DeepSettings) -> None:
        super().__init__(features, settings)
        width = len(features.as_fields) * settings.dim
        self.deep = MLP(width, settings.hidden, settings.dropout, settings.batch_norm)
        self.score = Score(self.deep.out, bias=False)

    def forward(self, inputs: Inputs) -> Tensor:
        e = inputs["vectors"]
        deep = self.score(self.deep(e.flatten(1)))
        return self.first_order(inputs["linear"]) + pair_sum(e) + deep
