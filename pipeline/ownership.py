"""Gives a run, comparison or search one owner, whose claim ends however it dies.

On a disk the claim is a lock. On object storage it is a file that the owner keeps rewriting.
"""

import contextlib
import fcntl
import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from crossfield.pipeline.errors import UserError
from crossfield.pipeline.storage import Location

OWNER = "owner"
UNNAMED = "another process"
RENEW_SECONDS, LAPSE_SECONDS = 10.0, 45.0
ATTEMPTS = 4  # since two may claim at the same moment, or one while `owner_of` looks


class TakenOver(UserError):
    """The claim lapsed, and the folder is another job's. Nothing more may be written to it."""


class Claim:
    def check(self) -> None:
        """Raises `TakenOver`."""


@contextlib.contextmanager
def owning(folder: Location) -> Iterator[Claim]:
    claim = _Lock(folder) if folder.is_local else _Lease(folder)
    with contextlib.closing(claim):
        for attempt in range(ATTEMPTS):
            time.sleep(attempt * random.uniform(0.02, 0.2))
            if claim.take():
                break
        else:
            raise UserError(
                f"Stop the other job first: {in_use(folder, owner_of(folder) or UNNAMED)}"
            )
        yield claim


def owner_of(folder: Location) -> str | None:
    """The process that owns the folder, in words. Looking changes nothing."""
    with contextlib.suppress(FileNotFoundError):
        if not folder.is_local:
            for file, info in (folder / OWNER).entries():
                if time.time() - info.mtime.timestamp() < LAPSE_SECONDS:
                    return file.read_bytes().decode()
            return None
        with open((folder / OWNER).uri) as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return lock.read() or UNNAMED
    return None


def in_use(folder: Location, owner: str) -> str:
    killed = "" if folder.is_local else " If that was killed, its claim lapses within a minute."
    return f"{folder} is still running, in {owner}.{killed}"


def _this_process() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}"


class _Lock(Claim):
    def __init__(self, folder: Location) -> None:
        Path(folder.uri).mkdir(parents=True, exist_ok=True)
        self._file = Path(folder.uri, OWNER).open("ab", buffering=0)  # noqa: SIM115

    def take(self) -> bool:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        self._file.truncate(0)
        self._file.write(_this_process().encode())
        return True

    def close(self) -> None:
        fcntl.flock(self._file, fcntl.LOCK_UN)  # a forked child would keep it past the closing
        self._file.close()


class _Lease(Claim):
    """Each claimant writes its file before it lists the others', so of two, one sees the other."""

    def __init__(self, folder: Location) -> None:
        self._folder, self._file = folder, folder / OWNER / uuid.uuid4().hex
        self._renewed, self._lost = 0.0, False  # by the wall clock, which counts a suspension
        self._closing, self._writing = threading.Event(), threading.Lock()

    def take(self) -> bool:
        if taken := self._write_alone():
            threading.Thread(target=self._keep_renewing, daemon=True).start()
        return taken

    def check(self) -> None:
        if self._has_lapsed():
            with contextlib.suppress(OSError):  # an unreachable store cannot be written to either
                self._renew()
        if self._lost:
            raise TakenOver(f"This job fell silent, and another has taken {self._folder} over.")

    def close(self) -> None:
        self._closing.set()
        with self._writing, contextlib.suppress(OSError):  # then it lapses
            self._file.delete()

    def _has_lapsed(self) -> bool:
        return time.time() - self._renewed > LAPSE_SECONDS - RENEW_SECONDS

    def _write(self) -> None:
        began = time.time()
        self._file.write_bytes(_this_process().encode())
        self._renewed = began

    def _write_alone(self) -> bool:
        """Ages are by the store's clock. Removing a lapsed claim tells its owner of the loss."""
        self._write()
        written = {file: info.mtime.timestamp() for file, info in self._file.parent.entries()}
        now = written.pop(self._file, None)
        if now is None or any(now - then < LAPSE_SECONDS for then in written.values()):
            self._file.delete()
            return False
        for lapsed in written:
            lapsed.delete()
        return True

    def _renew(self) -> None:
        with self._writing:
            if self._closing.is_set() or self._lost:
                return
            if self._has_lapsed():
                self._lost = not (self._file.exists() and self._write_alone())
            else:
                self._write()

    def _keep_renewing(self) -> None:
        while not self._closing.wait(RENEW_SECONDS):
            with contextlib.suppress(OSError):
                self._renew()
