"""Notices an input that is written to, replaced or removed while a job reads it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from crossfield.pipeline.errors import UserError
from crossfield.pipeline.storage import Location


class InputChanged(UserError):
    """What was read so far may be a mixture, and must not be kept."""


@dataclass(frozen=True)
class Stamp:
    """A file's state, known without reading it, and the same from every node."""

    file: Location
    size: int
    marks: tuple[int | str | None, ...]

    @classmethod
    def of(cls, file: Location) -> Stamp:
        try:
            if file.is_local:  # no copying tool can set the time of the last change
                status = os.stat(file.uri)
                return cls(file, status.st_size, (status.st_mtime_ns, status.st_ctime_ns))
            with file.open_read() as stream:
                tag = repr(stream.metadata().get("ETag"))
                return cls(file, stream.size(), (file.info().mtime_ns, tag))
        except FileNotFoundError:
            return cls(file, 0, ())

    def check(self) -> None:
        if Stamp.of(self.file) != self:
            raise InputChanged(
                f"{self.file} changed while it was being read, so nothing of it was kept. "
                "Run the command again once the file is complete."
            )


@contextmanager
def blaming_changes(*stamps: Stamp) -> Iterator[None]:
    """A file that changes fails in many ways, and the change is the cause to name."""
    try:
        yield
    except UserError, OSError:
        for stamp in stamps:
            stamp.check()
        raise
