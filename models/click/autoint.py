"""AutoInt: self-attention over the fields. With hidden layers beside it, it is AutoInt+."""

from dataclasses import dataclass

from torch import Tensor, nn

from crossfield.models.base import Inputs, Model, Table
from crossfield.models.features import Features
from crossfield.models.layers import MLP, Score, autocast, linear
from crossfield.models.settings import DeepSettings


@dataclass(frozen=True)
class AutoIntSettings(DeepSettings):
    hidden: tuple[int, ...] = (400, 400)
    """Widths of the MLP beside the attention. Empty: plain AutoInt."""
    layers: int = 2
    """Attention layers."""
    heads: int = 2
    """Attention heads in a layer."""
    head_dim: int = 16
    """Width of each head."""

    needs_hidden = False


class Interacting(nn.Module):
    """e_i ← ReLU([Σ_j softmax_j(<Q e_i, K e_j>) V e_j for each head] + R e_i)"""

    def __init__(self, width: int, heads: int, head_dim: int) -> None:
        super().__init__()
        self.q, self.k, self.v, self.r = (linear(width, heads * head_dim, False) for _ in range(4))
        self.heads = (heads, head_dim)

    def forward(self, e: Tensor) -> Tensor:
        q, k, v = (w(e).unflatten(2, self.heads).transpose(1, 2) for w in (self.q, self.k, self.v))
        attended = v.mT @ (k @ q.mT).softmax(2)  # [B, heads, head_dim, F]: the quicker layout
        return (self.r(e) + attended.flatten(1, 2).mT).relu()


class AutoInt(Model):
    """s = w·[the fields' vectors after the attention layers] + b + MLP(e)"""

    paper = "Song et al., CIKM 2019"
    Settings = AutoIntSettings

    def __init__(self, features: Features, settings: AutoIntSettings) -> None:
        super().__init__(features, settings)
        self.tables = {"vectors": Table(features.as_fields, settings.dim)}
        fields, heads, head_dim = len(features.as_fields), settings.heads, settings.head_dim
        widths = [settings.dim, *[heads * head_dim] * settings.layers]
        self.attention = nn.Sequential(*(Interacting(w, heads, head_dim) for w in widths[:-1]))
        self.score = Score(fields * widths[-1])
        deep = MLP(fields * settings.dim, settings.hidden, settings.dropout, settings.batch_norm)
        self.deep = nn.Sequential(deep, Score(deep.out, bias=False)) if settings.hidden else None

    def forward(self, inputs: Inputs) -> Tensor:
        e = inputs["vectors"]
        s = self.score(self.attention(autocast(e)).flatten(1))
        return s if self.deep is None else s + self.deep(e.flatten(1))
