"""Sequences laid end to end in rows of one width, so that attention does no work on padding."""

import torch
from torch import Tensor

from crossfield.models.events import Events


class Packing:
    """R rows of W places. A sequence that does not fit in what is left of a row starts the next."""

    def __init__(self, events: Events, width: int) -> None:
        lengths, self.width = events.lengths, width
        if torch.compiler.is_exporting():  # a graph cannot loop over them
            self.rows = lengths.shape[0]
            ends = lengths + width * torch.arange(self.rows)
        else:
            ends, self.rows = _ends(lengths, width)
        self._places = events.spread(ends) - 1 - events.ages
        owners = self.packed(events.examples + 1)
        self.visible = (owners[:, :, None] == owners[:, None, :]).tril()  # [R, W, W]: i sees j

    def packed(self, values: Tensor) -> Tensor:
        """[N, ...] → [R, W, ...], with zeros in the places left over."""
        zeros = values.new_zeros(self.rows * self.width, *values.shape[1:])
        return zeros.index_copy(0, self._places, values).unflatten(0, (self.rows, self.width))

    def unpacked(self, values: Tensor) -> Tensor:
        """[R, W, ...] → [N, ...]."""
        return values.flatten(0, 1).index_select(0, self._places)


def _ends(lengths: Tensor, width: int) -> tuple[Tensor, int]:
    """Of each sequence, counting through the rows; and the number of rows."""
    ends, end = [], 0
    for length in lengths.tolist():
        left = -end % width
        end += length if length <= left else left + length
        ends.append(end)
    return lengths.new_tensor(ends), -(-end // width)
