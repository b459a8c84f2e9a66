"""On CPUs, looks a batch's distinct ids up once, and then spreads their vectors over its rows.

FBGEMM then sorts and updates a fraction of the ids, and workers exchange a fraction of the rows.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor
from torch.autograd import Variable

from crossfield.models.features import Bag
from crossfield.pipeline.embedding.layout import Pack

FEWEST_IDS = 16_384  # in a batch, below which there is little to save
MOST_DISTINCT = 0.5  # share of the ids, above which spreading costs more than it saves
_kernel = numba.njit(cache=True, nogil=True)


class Distinct(NamedTuple):
    bags: dict[str, Bag]  # S rows for each of F fields: its distinct ids, then empty bags
    places: Tensor  # [B, F]: of each id's vector, among those S · F


def distinct_ids(pack: Pack, bags: Mapping[str, Bag]) -> Distinct | None:
    """For a pack of one width that has one id a field and row, if it pays."""
    own = [bags[field.name] for field in pack.fields]
    plain = all(bag.lengths is None and bag.weights is None for bag in own)
    if not (plain and pack.is_uniform) or len(own) * len(own[0].ids) < FEWEST_IDS:
        return None
    ids = torch.stack([bag.ids for bag in own]).int()
    places, counts = torch.empty(ids.T.shape, dtype=torch.int32), np.empty(len(own), np.int64)
    _number(ids.numpy(), 2 << (ids.shape[1] - 1).bit_length(), places.numpy(), counts)
    if counts.sum() > MOST_DISTINCT * ids.numel():
        return None
    lengths = torch.from_numpy(np.arange(counts.max()) < counts[:, None]).long()
    each = zip(pack.fields, ids, counts.tolist(), lengths, strict=True)
    return Distinct({f.name: Bag(found[:n], filled) for f, found, n, filled in each}, places)


def spread(vectors: Tensor, places: Tensor) -> Tensor:
    """[S, F, width] → [B, F, width], or the same with the last two axes as one."""
    rows = _Spread.apply(vectors.reshape(len(vectors) * places.shape[1], -1), places.flatten())
    return rows.view(len(places), *vectors.shape[1:])


def update_on_one_thread(last_looked_up: Tensor) -> None:
    """FBGEMM's threads meet several times a table, which costs more than a few ids' update."""
    threads = torch.get_num_threads()

    def until_the_backward_pass_ends(_: Tensor) -> None:
        torch.set_num_threads(1)
        Variable._execution_engine.queue_callback(lambda: torch.set_num_threads(threads))

    last_looked_up.register_hook(until_the_backward_pass_ends)


class _Spread(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, places: Tensor) -> Tensor:
        context.shape, spread = rows.shape, rows.new_empty(len(places), rows.shape[1])
        context.save_for_backward(places)
        _copy_rows(rows.detach().contiguous().numpy(), places.numpy(), spread.numpy())
        return spread

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        (places,), sums = context.saved_tensors, gradients[0].new_zeros(context.shape)
        _add_rows(gradients[0].contiguous().numpy(), places.numpy(), sums.numpy())
        return sums, None


@_kernel
def _number(ids: Any, size: int, places: Any, counts: Any) -> None:
    """Moves each field's distinct ids to its front, in order of appearance."""
    slots = np.empty(size, np.int32)
    for field in range(len(ids)):
        own, count = ids[field], 0
        slots[:] = -1
        for row in range(len(own)):
            value = own[row]
            slot = (value * 0x9E3779B1 >> 16) & (size - 1)
            while slots[slot] >= 0 and own[slots[slot]] != value:
                slot = (slot + 1) & (size - 1)
            if slots[slot] < 0:
                slots[slot], own[count] = count, value
                count += 1
            places[row, field] = slots[slot] * len(ids) + field
        counts[field] = count


@_kernel
def _copy_rows(rows: Any, places: Any, spread: Any) -> None:
    for row in range(len(spread)):
        place = np.uint32(places[row])
        for column in range(rows.shape[1]):
            spread[row, column] = rows[place, column]


@_kernel
def _add_rows(rows: Any, places: Any, sums: Any) -> None:
    for row in range(len(rows)):
        place = np.uint32(places[row])
        for column in range(rows.shape[1]):
            sums[place, column] += rows[row, column]
