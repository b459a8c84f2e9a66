"""Crossed features: one id for each combination of several fields' ids."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from crossfield.models.features import Bag, Field

# Both are below 2³¹, as ids are, so no product overflows 64 bits.
PRIME, MULTIPLIER = 2_147_483_647, 1_583_458_089


class Cross:
    """Numbers the combinations exactly if `max_size` ids are enough, and else hashes them.

    Those with an id that a warm start added are hashed into `max_size` more, so none is renumbered.
    """

    def __init__(self, parts: list[Field], max_size: int) -> None:
        name = "×".join(part.name for part in parts)  # not a name that a column would have
        multi_hot = [part for part in parts if part.pooling != "one"]
        if len(set(parts)) < max(2, len(parts)) or len(multi_hot) > 1:
            raise ValueError(
                f"cannot cross [{', '.join(part.name for part in parts)}]: name two or more "
                "different features, of which at most one is multi-hot."
            )
        self.sizes = {part: part.first_size or part.size for part in parts}
        combinations = math.prod(self.sizes.values())
        self.hashed, self.first_size = combinations > max_size, min(combinations, max_size)
        self.later_size = max_size if any(part.first_size for part in parts) else 0
        self.longest = (multi_hot or parts)[0]
        self.field = Field(name, self.first_size + self.later_size, name, self.longest.pooling)

    def __call__(self, bags: Mapping[str, Bag]) -> Bag:
        """An id for each id of the multi-hot part, with its weight."""
        longest = bags[self.longest.name]
        crossed = later = torch.zeros_like(longest.ids, dtype=torch.int64)
        is_later = crossed > 0
        for part, size in self.sizes.items():
            ids = bags[part.name].ids
            if longest.lengths is not None and part != self.longest:
                ids = ids.repeat_interleave(longest.lengths, 0, output_size=crossed.shape[0])
            crossed = (crossed * size + ids) % PRIME
            if self.later_size:
                later, is_later = (later + ids) * MULTIPLIER % PRIME, is_later | (ids >= size)
        if self.hashed:
            crossed = crossed * MULTIPLIER % PRIME % self.first_size
        if self.later_size:
            crossed = torch.where(is_later, self.first_size + later % self.later_size, crossed)
        return longest._replace(ids=crossed.to(longest.ids.dtype))

    def new_ids(self, of_parts: Mapping[str, Tensor]) -> Tensor:
        """[size]: the combinations with a part's new id. A hashed id is shared, so it stays."""
        new = torch.zeros(self.field.size, dtype=torch.bool)
        if not self.hashed:
            grid = new[: self.first_size].view(*self.sizes.values())
            for axis, (part, size) in enumerate(self.sizes.items()):
                if part.vocabulary in of_parts:
                    grid.movedim(axis, 0)[of_parts[part.vocabulary][:size]] = True
        return new
