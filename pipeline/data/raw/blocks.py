"""A text piece as blocks of whole rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from crossfield.pipeline.data.raw.limits import MAX_LINE_BYTES
from crossfield.pipeline.data.raw.pieces import Piece
from crossfield.pipeline.data.raw.streams import open_text

BLOCK_BYTES = 32 << 20


@dataclass(frozen=True)
class Block:
    text: bytes  # ends with a line end
    offset: int  # in the file's text
    is_last: bool  # of the file
    line: int | None = None  # the number of its first line, where that costs nothing to know


def read_blocks(piece: Piece, encoding: str) -> Iterator[Block]:
    return _streamed(piece, encoding) if piece.stop is None else _ranged(piece, piece.stop)


def line_number(piece: Piece, offset: int) -> int:
    """Reads a plain file up to the offset."""
    with piece.file.open_read() as stream:
        sizes = (min(BLOCK_BYTES, offset - start) for start in range(0, offset, BLOCK_BYTES))
        return 1 + sum(count_byte(stream.read(size), b"\n") for size in sizes)


def count_byte(text: bytes, byte: bytes) -> int:
    """Several times as fast as `bytes.count`, in steps that stay in the cache."""
    data, step = np.frombuffer(text, np.uint8), 1 << 18
    steps = range(0, len(data), step)
    return sum(int(np.count_nonzero(data[i : i + step] == byte[0])) for i in steps)


def find_long_line(text: bytes) -> int | None:
    """The offset of the first line past the limit."""
    start = 0
    while len(text) - start > MAX_LINE_BYTES:
        end = text.rfind(b"\n", start, start + MAX_LINE_BYTES + 1)
        if end < 0:
            return start
        start = end + 1
    return None


def _ranged(piece: Piece, stop: int) -> Iterator[Block]:
    """Neighbouring pieces compute the boundary between them in the same way."""
    with piece.file.open_read() as stream:

        def read(start: int, end: int) -> bytes:
            return stream.read_at(end - start, start)

        def boundary(offset: int) -> int:
            if offset in (piece.form.start, piece.stamp.size):
                return offset
            return piece.form.dialect.last_row_start(read, piece.form.start, offset)

        start = boundary(piece.start)
        for cut in [*range(piece.start + 2 * BLOCK_BYTES, stop, 2 * BLOCK_BYTES), stop]:
            if (end := boundary(cut)) > start:
                yield Block(_ended(read(start, end)), start, end == piece.stamp.size)
                start = end


def _streamed(piece: Piece, encoding: str) -> Iterator[Block]:
    form = piece.form
    with open_text(piece.file, form.container, encoding) as stream:

        def read(size: int) -> bytes:
            return stream.read(size).replace(b"\r", b"\n") if form.cr_only else stream.read(size)

        offset, line = form.start, 1 + read(form.start).count(b"\n")
        text = read(BLOCK_BYTES)
        while more := read(BLOCK_BYTES):
            end = form.dialect.last_row_start(partial(_between, text), 0, len(text))
            rows, text = text[:end], text[end:] + more
            if rows:
                yield Block(_ended(rows), offset, False, line)
            offset, line = offset + end, line + count_byte(rows, b"\n")
        if text:
            yield Block(_ended(text), offset, True, line)


def _between(text: bytes, start: int, end: int) -> bytes:
    return text[start:end]


def _ended(text: bytes) -> bytes:
    return text if text.endswith(b"\n") else text + b"\n"
