"""Lets `torch.distributed.checkpoint` use any pyarrow file system, and checksums what it writes."""

import contextlib
import io
import zlib
from collections.abc import Generator
from typing import Any

from torch.distributed.checkpoint import FileSystemReader, FileSystemWriter
from torch.distributed.checkpoint.filesystem import FileSystemBase

from crossfield.pipeline.storage import Location


def checksum(file: Location) -> int:
    crc = 0
    with file.open_read() as stream:
        while block := stream.read_buffer(1 << 24):
            crc = zlib.crc32(block, crc)
    return crc


class _ChecksummedOutput(io.RawIOBase):
    def __init__(self, stream: Any) -> None:
        self._stream, self.crc = stream, 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.crc = zlib.crc32(data, self.crc)
        return self._stream.write(data)

    def tell(self) -> int:
        return self._stream.tell()


class ArrowFiles(FileSystemBase):
    def __init__(self) -> None:
        self.checksums: dict[str, int] = {}  # of the files written, by name

    @contextlib.contextmanager
    def create_stream(self, path: Any, mode: str) -> Generator[io.IOBase]:
        file = Location(str(path))
        if "r" in mode:
            with file.open_read() as stream:
                yield io.BufferedReader(stream)
        else:
            with file.open_write() as stream:
                output = _ChecksummedOutput(stream)
                yield output
            self.checksums[file.name] = output.crc

    def rename(self, path: Any, new_path: Any) -> None:
        old, new = Location(str(path)), Location(str(new_path))
        file_system, source = old.resolve()
        file_system.move(source, new.resolve()[1])
        self.checksums[new.name] = self.checksums.pop(old.name)

    def concat_path(self, path: Any, suffix: str) -> str:
        return f"{path}/{suffix}"

    def init_path(self, path: Any) -> str:
        return str(path)

    def mkdir(self, path: Any) -> None:
        Location(str(path)).mkdir()

    def exists(self, path: Any) -> bool:
        return Location(str(path)).exists()

    def rm_file(self, path: Any) -> None:
        Location(str(path)).delete()

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Any) -> bool:
        return True


def writer(folder: Location, files: ArrowFiles) -> FileSystemWriter:
    storage = FileSystemWriter(folder.uri, sync_files=False)
    storage.fs, storage.path = files, folder.uri  # type: ignore[assignment]
    return storage


def reader(folder: Location) -> FileSystemReader:
    storage = FileSystemReader(folder.uri)
    storage.fs, storage.path = ArrowFiles(), folder.uri  # type: ignore[assignment]
    return storage
