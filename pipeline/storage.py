"""Files and folders on any pyarrow file system."""

import contextlib
import os
import shutil
import uuid
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from urllib.parse import urlsplit

import pyarrow as pa
from pyarrow import fs as arrow_fs

from crossfield.pipeline.errors import UserError


@cache
def _remote_file_system(root_uri: str) -> tuple[arrow_fs.FileSystem, str]:
    try:
        return arrow_fs.FileSystem.from_uri(root_uri)
    except (OSError, pa.ArrowInvalid) as error:
        raise UserError(f"Cannot open {urlsplit(root_uri).scheme} storage: {error}") from error


@dataclass(frozen=True)
class Location:
    """An absolute local path or a URI. Holds only text, so it can be sent to any worker."""

    uri: str

    @classmethod
    def of(cls, path: str | os.PathLike[str] | Location) -> Location:
        text = str(path).removeprefix("file://")
        return cls(text.rstrip("/") if "://" in text else os.path.abspath(os.path.expanduser(text)))

    def __str__(self) -> str:
        return self.uri

    def __truediv__(self, name: str) -> Location:
        return Location(f"{self.uri.rstrip('/')}/{name}")

    @property
    def is_local(self) -> bool:
        return "://" not in self.uri

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    @property
    def parent(self) -> Location:
        return Location(self.uri.rpartition("/")[0] or "/")

    def resolve(self) -> tuple[arrow_fs.FileSystem, str]:
        """The file system, and the path on it."""
        if self.is_local:
            return arrow_fs.LocalFileSystem(), self.uri
        scheme, _, rest = self.uri.partition("://")
        authority, _, key = rest.partition("/")
        file_system, root = _remote_file_system(f"{scheme}://{authority}")
        return file_system, f"{root.rstrip('/')}/{key}".rstrip("/")

    def info(self) -> arrow_fs.FileInfo:
        file_system, path = self.resolve()
        return file_system.get_file_info(path)

    def exists(self) -> bool:
        return bool(self.info().type != arrow_fs.FileType.NotFound)

    def entries(self, recursive: bool = False) -> list[tuple[Location, arrow_fs.FileInfo]]:
        """What this folder holds, by name; nothing if it is missing."""
        file_system, path = self.resolve()
        found = file_system.get_file_info(
            arrow_fs.FileSelector(path, allow_not_found=True, recursive=recursive)
        )
        found.sort(key=lambda info: info.path)
        return [(self / info.path[len(path) :].lstrip("/"), info) for info in found]

    def mkdir(self) -> None:
        """Make this folder and its parents. Object stores need none."""
        file_system, path = self.resolve()
        if file_system.type_name not in ("s3", "gcs"):
            file_system.create_dir(path)

    def open_read(self) -> pa.NativeFile:
        """The file's bytes as stored, seekable."""
        file_system, path = self.resolve()
        return file_system.open_input_file(path)

    def open_write(self) -> contextlib.AbstractContextManager[pa.NativeFile]:
        self.parent.mkdir()
        file_system, path = self.resolve()
        if file_system.type_name == "s3":
            from crossfield.pipeline.s3_upload import uploading  # boto3 is slow to import

            return uploading(path, file_system.region)
        return file_system.open_output_stream(path, compression=None)

    def read_bytes(self) -> bytes:
        with self.open_read() as stream:
            return bytes(stream.read())

    def checksum(self) -> int:
        """The CRC-32 of the file's bytes."""
        crc = 0
        with self.open_read() as stream:
            while block := stream.read_buffer(1 << 22):
                crc = zlib.crc32(block, crc)
        return crc

    @contextlib.contextmanager
    def replacing(self) -> Iterator[pa.NativeFile]:
        """A draft beside this file, which takes its place only if the block ends well.

        As in a plain write, a link is followed and the file's permissions stay.
        """
        if self.resolve()[0].type_name == "s3":  # there an unfinished upload is such a draft
            with self.open_write() as stream:
                yield stream
            return
        target = Location(os.path.realpath(self.uri)) if self.is_local else self
        draft = target.parent / f".{target.name}.{uuid.uuid4().hex}.tmp"
        try:
            with draft.open_write() as stream:
                if os.path.isfile(target.uri):
                    shutil.copymode(target.uri, draft.uri)
                yield stream
            file_system, path = target.resolve()
            file_system.move(draft.resolve()[1], path)
        finally:
            draft.delete()

    @contextlib.contextmanager
    def writing(self) -> Iterator[pa.NativeFile]:
        """As `write_bytes`, for content that comes in many small parts."""
        if self.is_local:
            with self.replacing() as draft, pa.BufferedOutputStream(draft, 1 << 20) as stream:
                yield stream
        else:
            yield (content := pa.BufferOutputStream())
            self.write_bytes(content.getvalue())

    def write_bytes(self, content: bytes | memoryview | pa.Buffer) -> None:
        """A reader sees the old content or all of the new. An object store needs no draft."""
        with self.replacing() if self.is_local else self.open_write() as stream:
            stream.write(content)

    def copy_to(self, target: Location) -> None:
        """Copy this folder's files into another."""
        for source, info in self.entries(recursive=True):
            if info.is_file:
                copy = target / source.uri[len(self.uri) + 1 :]
                with source.open_read() as reader, copy.open_write() as writer:
                    writer.upload(reader, buffer_size=1 << 22)

    def delete(self) -> None:
        """Remove this file or folder, if it is there."""
        file_system, path = self.resolve()
        kind = self.info().type
        if kind == arrow_fs.FileType.Directory:
            file_system.delete_dir(path)
        elif kind == arrow_fs.FileType.File:
            file_system.delete_file(path)
