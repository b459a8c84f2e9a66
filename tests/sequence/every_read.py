"""A user's model whose tables are read as one id, pooled and as a sequence in one step."""

import torch

from crossfield.models.base import Model, Table
from crossfield.models.layers import pair_sum
from crossfield.models.settings import VectorSettings


class EveryRead(Model):
    """s = b + Σ w_i + Σ_{i<j} <e_i, e_j> + Σ_t (<e_t, q> + Σ w_t) / (1 + age_t)"""

    Settings = VectorSettings

    def __init__(self, features, settings):
        super().__init__(features, settings)
        [self.recent] = features.sequences
        fields = (*self.recent.fields, *features.as_fields)
        self.tables = {"vectors": Table(fields, settings.dim, 0.3), "linear": Table(fields, 1, 0.3)}
        self.bias = torch.nn.Parameter(torch.zeros(()))

    def forward(self, inputs):
        events, weights = (inputs.events(table, self.recent) for table in self.tables)
        q = self.tables["vectors"].pick(inputs["vectors"], self.recent.of)
        terms = (events.vectors * events.spread(q)).sum(1) + weights.vectors.sum(1)
        pooled = inputs["linear"].sum((1, 2)) + pair_sum(inputs["vectors"])
        return self.bias + pooled + events.total(terms / (1 + events.ages))
