"""Parquet files that carry checksums of all their bytes, so that damage is never read as data.

Parquet's own page checksums leave out the page headers and the footer. Here the footer's metadata
holds a seal: where each row group ends and its CRC-32, and then the CRC-32 of the footer itself.
A reader fetches and checks only the row groups that it wants.
"""

import contextlib
import io
import re
import zlib
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from crossfield.pipeline.errors import UserError
from crossfield.pipeline.storage import Location

_KEY = b"crossfield"
_SEAL = re.compile(rb"crc32=([0-9a-f]+)")
_ENTRY = np.dtype([("end", ">u8"), ("crc", ">u4")])
_TAIL = 8  # the footer's length, and PAR1
_LIKELY_FOOTER = 128 << 10  # bytes that are fetched at once, to save a request


def damaged(file: Location) -> UserError:
    return UserError(
        f"{file} is missing or damaged. Restore it from a copy. If it is a data set's, you can "
        "also delete that set's folder, and it will be prepared again."
    )


def write_table(table: pa.Table, file: Location, group_rows: int = 1 << 20, **options: Any) -> None:
    """`options` are those of Arrow's `ParquetWriter`."""
    starts = range(0, max(len(table), 1), group_rows)
    entries, sink = np.zeros(len(starts) + 1, _ENTRY), pa.BufferOutputStream()
    blank = entries.tobytes().hex().encode()
    with pq.ParquetWriter(sink, table.schema, write_statistics=False, **options) as writer:
        for group, start in enumerate(starts):
            writer.write_table(table.slice(start, group_rows), group_rows)
            entries["end"][group] = sink.tell()
        writer.add_key_value_metadata({_KEY: b"crc32=" + blank})
    content = memoryview(sink.getvalue())
    entries["end"][-1] = len(content)
    *groups, last = (content[a:b] for a, b in pairwise([0, *entries["end"].tolist()]))
    before, _, after = bytes(last).rpartition(b"crc32=" + blank)
    entries["crc"] = [*map(zlib.crc32, groups), zlib.crc32(before + b"crc32=" + after)]
    with file.writing() as stream:
        stream.write(content[: -len(last)])
        stream.write(before + b"crc32=" + entries.tobytes().hex().encode() + after)


def read_table(
    file: Location, columns: Sequence[str] | None = None, rows: range | None = None
) -> pa.Table:
    """These rows, as far as the file has them."""
    checked = CheckedFile(file)
    bounds = checked.group_starts
    rows = range(checked.rows) if rows is None else rows
    groups = np.flatnonzero((bounds[:-1] < rows.stop) & (bounds[1:] > rows.start)).tolist()
    table = checked.read(groups, columns)
    return table.slice(rows.start - bounds[groups[0]], len(rows)) if groups else table


class CheckedFile:
    """Open until it is dropped, for any number of threads. Format version 1 has no seal."""

    def __init__(self, file: Location) -> None:
        self._file = file
        with self._refusing_damage():
            self._stream = file.open_read()
            self._metadata, self._entries = _read_footer(self._stream)
        groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
        self.group_starts = np.cumsum([0, *(group.num_rows for group in groups)])
        self.rows = int(self.group_starts[-1])

    def read(self, groups: list[int], columns: Sequence[str] | None = None) -> pa.Table:
        """Consecutive row groups, in one request."""
        with self._refusing_damage():
            source = self._stream
            if groups and self._entries is not None:
                source = _fetch(self._stream, self._entries, groups)
            parquet = pq.ParquetFile(
                source, metadata=self._metadata, pre_buffer=source is self._stream
            )
            return parquet.read_row_groups(groups, columns, use_threads=False)

    @contextlib.contextmanager
    def _refusing_damage(self) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, ValueError) as error:
            raise damaged(self._file) from error


def _read_footer(stream: pa.NativeFile) -> tuple[pq.FileMetaData, np.ndarray | None]:
    size = stream.size()
    tail = stream.read_at(min(size, _LIKELY_FOOTER), max(size - _LIKELY_FOOTER, 0))
    length = int.from_bytes(tail[-_TAIL:-4], "little") + _TAIL
    if length > size:
        raise ValueError("the footer is longer than the file")
    footer = tail[-length:] if length <= len(tail) else stream.read_at(length, size - length)
    entries = None
    if seal := max(_SEAL.finditer(footer), key=re.Match.start, default=None):
        entries = np.frombuffer(bytes.fromhex(seal[1].decode()), _ENTRY)
        crc = zlib.crc32(footer[: seal.start(1)] + footer[seal.end(1) :])
        if entries[-1].tolist() != (size, crc) or entries["end"][-2] != size - length:
            raise ValueError("the footer's checksum differs")
    try:
        metadata = pq.read_metadata(pa.BufferReader(footer))
    except OSError as error:  # from memory, so no fault of the storage
        raise ValueError("the footer cannot be parsed") from error
    if entries is None and _KEY in (metadata.metadata or {}):
        raise ValueError("the seal cannot be parsed")
    return metadata, entries


def _fetch(stream: pa.NativeFile, entries: np.ndarray, groups: list[int]) -> pa.NativeFile:
    """A stand-in for the file, which has only these consecutive groups."""
    bounds = [0, *entries["end"].tolist()]
    start, stop = bounds[groups[0]], bounds[groups[-1] + 1]
    content = pa.py_buffer(stream.read_at(stop - start, start))
    for group in groups:
        own = content[bounds[group] - start : bounds[group + 1] - start]
        if zlib.crc32(own) != entries["crc"][group]:
            raise ValueError("a row group's checksum differs")
    return pa.PythonFile(_Excerpt(content, start, bounds[-1]), mode="r")


class _Excerpt(io.RawIOBase):
    """A file of which only the bytes from `start` on are at hand. Arrow reads them uncopied."""

    def __init__(self, content: pa.Buffer, start: int, size: int) -> None:
        self._content, self._start, self._size, self._place = content, start, size, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0, /) -> int:
        self._place = offset + (0, self._place, self._size)[whence]
        return self._place

    def read_buffer(self, count: int) -> pa.Buffer:
        first = self.seek(count, io.SEEK_CUR) - count - self._start
        return self._content[first : first + count]
