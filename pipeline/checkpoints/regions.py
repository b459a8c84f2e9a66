"""Rectangles of global tensors."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from torch import Tensor

Shape = tuple[int, ...]


def table_key(table: str, vocabulary: str) -> str:
    return f"table/{table}/{vocabulary}"


def state_key(optimizer: str, stored_table: str) -> str:
    return f"table_state/{optimizer}/{stored_table}"


@dataclass(frozen=True)
class Region:
    """`tensor` is the part of the global tensor `key` that starts at `corner`."""

    key: str
    shape: Shape
    corner: Shape
    tensor: Tensor

    @classmethod
    def whole(cls, key: str, tensor: Tensor) -> Region:
        return cls(key, tuple(tensor.shape), (0,) * tensor.dim(), tensor.detach())

    def in_chunks(self, most_bytes: int) -> Iterator[Region]:
        if self.tensor.nbytes <= most_bytes or not self.corner:
            yield self
            return
        rows = max(most_bytes // self.tensor[0].nbytes, 1)
        for start in range(0, len(self.tensor), rows):
            corner = (self.corner[0] + start, *self.corner[1:])
            yield replace(self, corner=corner, tensor=self.tensor[start : start + rows])

    def overlaps(self, corner: Shape, size: Shape) -> bool:
        return all(self._shared(corner, size))

    def fill_from(self, corner: Shape, values: Tensor) -> None:
        """Copy what this region shares with another part of the same global tensor."""
        shared = self._shared(corner, values.shape)

        def within(start: Shape) -> tuple[slice, ...]:
            return tuple(slice(r.start - s, r.stop - s) for r, s in zip(shared, start, strict=True))

        self.tensor[within(self.corner)].copy_(values[within(corner)])

    def _shared(self, corner: Shape, size: Shape) -> list[range]:
        sides = zip(self.corner, self.tensor.shape, corner, size, strict=True)
        return [range(max(a, b), min(a + m, b + n)) for a, m, b, n in sides]
