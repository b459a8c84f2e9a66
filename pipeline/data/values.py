"""Exact tables of distinct values, and the one hash that is ever stored.

The loops read Arrow's string views: two 64-bit words a value, which hold its length and up to 12
bytes of text, or else its length, first 4 bytes and place in a data buffer. A number passes for
an 8-byte text.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
import polars as pl
import pyarrow as pa

from crossfield.pipeline.data.arrays import from_numpy
from crossfield.pipeline.data.manifest import FIRST_ID

HASH_MASK = 2**64 - 1  # a table's hash only says where to look first, so any mask is correct
_NOTHING, _PADDING = np.empty(0, np.uint8), np.zeros(16, np.uint8)
_kernel = numba.njit(cache=True, nogil=True)


class ValueTable:
    """Numbers the distinct texts or floats of a column from 2, in order of appearance."""

    def __init__(self, column: pl.Series) -> None:
        array = to_arrow(column)
        cells = _Cells.of(array)
        self._slots = np.zeros(2 << len(array).bit_length(), np.int32)
        self._known = cells._replace(words=np.empty((FIRST_ID + len(array), 2), np.uint64))
        self._known.words[:FIRST_ID] = 0
        self._type, self._data = array.type, array.buffers()[2:]
        self.column_ids, self.size = self._probe(cells, add=True)

    def find(self, column: pl.Series) -> np.ndarray:
        """The id of each value: 0 for a null, 1 for one that the table lacks."""
        return self._probe(_Cells.of(to_arrow(column)), add=False)[0]

    def values(self) -> pa.Array:
        """The value of each id; null for the first two."""
        valid = np.full(self.size // 8 + 1, 0xFF, np.uint8)
        valid[0] = 0xFC
        words = self._known.words[: self.size]
        kept = words if self._type == pa.string_view() else words[:, 1]
        buffers = [pa.py_buffer(valid), pa.py_buffer(kept.copy()), *self._data]
        return compact(pa.Array.from_buffers(self._type, self.size, buffers))

    def _probe(self, cells: _Cells, add: bool) -> tuple[np.ndarray, int]:
        ids = np.empty(len(cells.words), np.int32)
        known = self._known.words, self._known.heap, self._known.starts
        return ids, _probe(self._slots, *known, *cells, np.uint64(HASH_MASK), add, ids)


def coded(column: pl.Series) -> pa.Array:
    """Texts or numbers, or lists of them, as small codes into their distinct values."""
    if column.dtype == pl.List:
        lists = to_arrow(column)
        return pa.LargeListArray.from_arrays(offsets_of(lists), coded(pl.Series(lists.flatten())))
    table = ValueTable(column if column.dtype == pl.String else column.cast(pl.Float64))
    codes = from_numpy(table.column_ids.astype(np.min_scalar_type(table.size)))
    return pa.DictionaryArray.from_arrays(codes, table.values(), safe=False)


def decoded(column: pa.Array) -> pl.Series:
    """Values or lists of them, whether they are coded or not."""
    if pa.types.is_large_list(column.type) and pa.types.is_dictionary(column.type.value_type):
        values = to_arrow(decoded(column.flatten()))
        return pl.Series(pa.LargeListArray.from_arrays(offsets_of(column), values))
    if pa.types.is_dictionary(column.type):
        return pl.Series(column.dictionary).gather(pl.Series(column.indices))
    return pl.Series(column)


def offsets_of(lists: pa.LargeListArray) -> pa.Array:
    """Of each list in `lists.flatten()`."""
    lengths = pl.Series(lists.value_lengths()).fill_null(0).to_numpy()
    return from_numpy(np.append(0, lengths.cumsum()))


def stable_hash(texts: pl.Series) -> np.ndarray:
    """64-bit FNV-1a of each text's UTF-8 bytes; a null counts as empty."""
    words, heap, starts, _ = _Cells.of(to_arrow(texts.fill_null("")))
    hashes = np.empty(len(words), np.uint64)
    _fnv1a(words, words.view(np.uint8), heap, starts, hashes)
    return hashes


def to_arrow(column: pl.Series) -> pa.Array:
    """Without copying the text."""
    return column.to_arrow(compat_level=pl.CompatLevel.newest())


def compact(array: pa.Array) -> pa.Array:
    """Views of long texts, rid of the bytes that none of them points to."""
    if array.type == pa.string_view() and len(array.buffers()) > 2:
        return array.cast(pa.large_string()).cast(array.type)
    return array


class _Cells(NamedTuple):
    words: np.ndarray  # [N, 2]
    heap: np.ndarray  # the data buffers, joined: `heap[i]` is the 8 bytes from byte i on
    starts: np.ndarray  # of each data buffer in the heap
    valid: np.ndarray  # a bit for each cell; empty if none is null

    @classmethod
    def of(cls, array: pa.Array) -> _Cells:
        if array.offset:
            array = pa.concat_arrays([array])
        valid, cells, *data = array.buffers()
        if array.type == pa.string_view():
            words = np.frombuffer(cells, np.uint64, 2 * len(array)).reshape(-1, 2)
        else:
            words = np.empty((len(array), 2), np.uint64)
            words[:, 0], words[:, 1] = 8, np.frombuffer(cells, np.uint64, len(array))
        joined = np.concatenate([*(np.frombuffer(part, np.uint8) for part in data), _PADDING])
        heap = np.ndarray(len(joined) - 7, np.uint64, joined, strides=(1,))
        starts = np.array([0, *map(len, data)]).cumsum()
        bits = np.frombuffer(valid, np.uint8).copy() if array.null_count else _NOTHING
        words.flags.writeable = False  # one type for Numba, so one compilation
        return cls(words, heap, starts, bits)


_HALF, _LOW, _BYTE = np.uint64(32), np.uint64(0xFFFFFFFF), np.uint64(0xFF)
_ODD = np.uint64(0x9E3779B97F4A7C15)
_FNV_BASIS, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)


@_kernel
def _probe(
    slots: Any, known: Any, known_heap: Any, known_starts: Any,
    words: Any, heap: Any, starts: Any, valid: Any,
    hash_mask: Any, add: bool, ids: Any,
) -> int:  # fmt: skip
    """Open addressing. A slot holds an id, and `known[id]` that value's words."""
    size, last_slot = FIRST_ID, np.uint64(len(slots) - 1)
    for row in range(len(words)):
        if len(valid) and not valid[row >> 3] >> (row & 7) & 1:
            ids[row] = 0
            continue
        head, tail = words[row, 0], words[row, 1]
        length, start, mixed = np.int64(head & _LOW), 0, tail
        if length > 12:
            start = starts[tail & _LOW] + np.int64(tail >> _HALF)
            mixed = heap[start + length - 8]
            for at in range(start, start + length - 8, 8):
                mixed = (mixed ^ (mixed >> _HALF)) * _ODD + heap[at]
        mixed = mixed ^ (head * _ODD)
        slot = (((mixed ^ (mixed >> _HALF)) * _ODD) >> _HALF) & hash_mask & last_slot
        while True:
            found = np.uint32(slots[slot])
            if found == 0:
                break
            if known[found, 0] == head:
                other = known[found, 1]
                if length <= 12:
                    if other == tail:
                        break
                else:
                    there = known_starts[other & _LOW] + np.int64(other >> _HALF)
                    unlike = known_heap[there + length - 8] ^ heap[start + length - 8]
                    for at in range(0, length - 8, 8):
                        unlike |= known_heap[there + at] ^ heap[start + at]
                    if not unlike:
                        break
            slot = (slot + np.uint64(1)) & last_slot
        if found:
            ids[row] = found
        elif add:
            known[size, 0], known[size, 1] = head, tail
            ids[row] = slots[slot] = size
            size += 1
        else:
            ids[row] = 1
    return size


@_kernel
def _fnv1a(words: Any, inline: Any, heap: Any, starts: Any, hashes: Any) -> None:
    for row in range(len(words)):
        length, tail, mixed = np.int64(words[row, 0] & _LOW), words[row, 1], _FNV_BASIS
        if length > 12:
            start = starts[tail & _LOW] + np.int64(tail >> _HALF)
            for at in range(start, start + length):
                mixed = (mixed ^ (heap[at] & _BYTE)) * _FNV_PRIME
        else:
            for at in range(4, 4 + length):
                mixed = (mixed ^ inline[row, at]) * _FNV_PRIME
        hashes[row] = mixed
