"""SNN's first layer, trained without labels on each row's active ids and a few sampled others."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from crossfield.models.base import Inputs, Model, Table
from crossfield.models.features import Bag, Features, Field

INIT_STD = 0.1


class SampledLayer(Model):
    """The U visible units of a row: for each field, its active id (value 1) and m others (0)."""

    task = "surrogate"
    visible: Tensor

    def __init__(self, features: Features, settings: Any) -> None:
        super().__init__(features, settings)
        self.units = {
            field: [_unit(field, k) for k in range(min(1 + settings.negatives, field.size))]
            for field in features.fields
        }
        units = tuple(unit for of_field in self.units.values() for unit in of_field)
        self.tables = {
            "weights": Table(units, settings.dim, INIT_STD),
            "visible_bias": Table(units, 1, init_std=0.0),
        }
        self.hidden_bias = nn.Parameter(torch.zeros(settings.dim))
        values = [float(k == 0) for of_field in self.units.values() for k in range(len(of_field))]
        self.register_buffer("visible", torch.tensor(values), persistent=False)

    def extra_ids(
        self, bags: Mapping[str, Bag], generator: torch.Generator | None
    ) -> dict[str, Bag]:
        return {
            unit.name: bag
            for field, units in self.units.items()
            for unit, bag in zip(
                units, _sample(bags[field.name], field.size, len(units), generator), strict=True
            )
        }

    def encode(self, v: Tensor, inputs: Inputs) -> Tensor:
        """The hidden units' logits, b + Wᵀv: [B, U] → [B, d]."""
        return self.hidden_bias + (v[..., None] * inputs["weights"]).sum(1)

    def decode(self, h: Tensor, inputs: Inputs) -> Tensor:
        """The visible units' logits, a + W h: [B, d] → [B, U]."""
        return inputs["visible_bias"].squeeze(2) + (inputs["weights"] * h[:, None]).sum(2)

    def reconstruction_loss(self, logits: Tensor) -> Tensor:
        clean = self.visible.expand_as(logits)
        return binary_cross_entropy_with_logits(logits, clean, reduction="none").sum(1)


class SampledDAE(SampledLayer):
    """Zero some inputs, encode, decode with the same weights, and compare with the clean values."""

    def forward(self, inputs: Inputs) -> Tensor:
        share = 0.2 if self.settings.input_dropout is None else self.settings.input_dropout
        noisy = self.visible * (torch.rand_like(inputs["visible_bias"].squeeze(2)) >= share)
        return self.reconstruction_loss(self.decode(self.encode(noisy, inputs).sigmoid(), inputs))


class SampledRBM(SampledLayer):
    """One step of contrastive divergence, ΔW ∝ v hᵀ − v' h'ᵀ: the gradient of F(v') − F(v)."""

    def free_energy(self, v: Tensor, inputs: Inputs) -> Tensor:
        visible_term = (v * inputs["visible_bias"].squeeze(2)).sum(1)
        return -visible_term - softplus(self.encode(v, inputs)).sum(1)

    def forward(self, inputs: Inputs) -> Tensor:
        with torch.no_grad():
            h = self.encode(self.visible, inputs).sigmoid()
            logits = self.decode((torch.rand_like(h) < h).to(h.dtype), inputs)
        gap = self.free_energy(self.visible, inputs) - self.free_energy(logits.sigmoid(), inputs)
        # The gap's gradient, with a value that falls as training goes well.
        return gap - gap.detach() + self.reconstruction_loss(logits)


def _unit(field: Field, k: int) -> Field:
    pooling = field.pooling if field.pooling == "one" else "weighted"
    return replace(field, name=f"{field.name}/unit{k}", pooling=pooling)


def _sample(bag: Bag, size: int, units: int, generator: torch.Generator | None) -> list[Bag]:
    """An active id, then other ids of the field, all different and each uniformly drawn.

    A multi-hot field offers one of its active ids. Weight 0 takes a unit out of the row: every
    unit of an empty bag, and a sampled id that is active too.
    """
    rows = len(bag.ids if bag.lengths is None else bag.lengths)
    pick, start = torch.randint(2**30, (2, rows), generator=generator).to(bag.ids.device)
    if bag.lengths is None:
        active = bag.ids
    else:
        position = bag.lengths.cumsum(0) - bag.lengths + pick % bag.lengths.clamp(min=1)
        active = nn.functional.pad(bag.ids, (0, 1))[position]
    others = [(active + 1 + (start + k) % (size - 1)) % size for k in range(units - 1)]
    chosen = [ids.to(bag.ids.dtype) for ids in (active, *others)]
    if bag.lengths is None:
        return [Bag(ids) for ids in chosen]
    row = torch.repeat_interleave(bag.lengths.long())
    weights = [(bag.lengths > 0).float() for _ in chosen]
    for ids, weight in zip(chosen[1:], weights[1:], strict=True):
        weight[row[bag.ids == ids[row]]] = 0
    ones = torch.ones_like(bag.lengths)
    return [Bag(ids, ones, weight) for ids, weight in zip(chosen, weights, strict=True)]
