"""A stored file as a stream of UTF-8 text."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import pyarrow as pa

from crossfield.pipeline.errors import UserError
from crossfield.pipeline.storage import Location

Container = Literal["plain", "gzip", "zstd", "parquet"]

_CONTAINERS: dict[bytes, Container] = {
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x50\x2a\x4d\x18": "zstd",  # as pzstd writes it
    b"PAR1": "parquet",
}
_UNREADABLE = {
    b"PK\x03\x04": "a spreadsheet or a zip archive",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
    b"\xfd7zXZ": "an xz archive",
    b"BZh91": "a bzip2 archive",
    b"7z\xbc\xaf": "a 7z archive",
    b"\x04\x22\x4d\x18": "an lz4 archive",
    b"ARROW1\0": "an Arrow file",
    b"Obj\x01": "an Avro file",
}


def container_of(file: Location) -> Container:
    """By the first bytes, since names often lack or belie an extension."""
    with file.open_read() as stream:
        start = stream.read(8)
    for magic, kind in _UNREADABLE.items():
        if start.startswith(magic):
            raise UserError(f"{file} is {kind}. Save it as Parquet, or as plain, gzip or zstd CSV.")
    return next((kind for magic, kind in _CONTAINERS.items() if start.startswith(magic)), "plain")


@contextmanager
def open_text(file: Location, container: Container, encoding: str) -> Iterator[pa.NativeFile]:
    with file.open_read() as stored:
        stream = stored if container == "plain" else pa.CompressedInputStream(stored, container)
        try:
            yield pa.transcoding_input_stream(stream, encoding, "utf-8")
        except UnicodeError as error:
            raise UserError(f"{file}: {undecodable(encoding)}.") from error
        except OSError as error:
            if container == "plain":
                raise
            raise UserError(
                f"{file} is a truncated or damaged {container} file ({error}). Copy it again."
            ) from error


def undecodable(encoding: str) -> str:
    return (
        f"the bytes are not {encoding} text. Set data.encoding (or a side file's own encoding), "
        "for example to latin-1, cp1252 or utf-16"
    )
