"""`journal.jsonl`: all that MLflow is told about a run, kept in the run's folder."""

import contextlib
import json
import time
import uuid
from typing import Any

from crossfield.pipeline.config.base import FORMAT_VERSION
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.secrets import redact_values
from crossfield.pipeline.storage import Location

FILE_NAME = "journal.jsonl"
SECONDS_BETWEEN_UPLOADS = 20
Record = dict[str, Any]


def read_journal(folder: Location, offset: int = 0) -> tuple[list[Record], int]:
    """The whole records from a byte offset on, and the offset that follows them."""
    file = folder / FILE_NAME
    if (file.info().size or 0) <= offset:
        return [], offset
    with file.open_read() as stream:
        stream.seek(offset)
        content = stream.read()
    whole = content[: content.rfind(b"\n") + 1]  # a line may be half written
    try:
        records = [json.loads(line) for line in whole.splitlines()]
    except ValueError as error:
        raise UserError(f"{file} is damaged: {error}. Delete it to go on without it.") from error
    if any(record.get("format_version", 1) > FORMAT_VERSION for record in records):
        raise UserError(f"{file} was written by a later release. Upgrade Crossfield.")
    return records, offset + len(whole)


class Journal:
    """Appends to a folder's journal. Object stores cannot append, so there it is rewritten."""

    def __init__(self, folder: Location) -> None:
        self._file = folder / FILE_NAME
        earlier, size = read_journal(folder)
        self.key: str = earlier[0]["key"] if earlier else uuid.uuid4().hex
        self._next_upload = 0.0
        self._kept = size  # on a disk, the bytes that need no writing again
        self._content = bytearray()
        if self._file.is_local:
            folder.mkdir()
        elif size:
            self._content += self._file.read_bytes()[:size]

    def write(self, kind: str, **values: Any) -> None:
        record = {"kind": kind, "time": time.time_ns() // 1_000_000, **redact_values(values)}
        self._content += json.dumps(record).encode() + b"\n"
        with contextlib.suppress(OSError):  # as on a full disk; the next write holds this too
            if self._file.is_local:
                self._append()
            elif kind != "Trained" or time.monotonic() >= self._next_upload:
                self._next_upload = time.monotonic() + SECONDS_BETWEEN_UPLOADS
                self._file.write_bytes(bytes(self._content))

    def _append(self) -> None:
        with open(self._file.uri, "ab") as stream:
            stream.truncate(self._kept)  # drops a line that was half written
            stream.write(self._content)
        self._kept += len(self._content)
        self._content.clear()
