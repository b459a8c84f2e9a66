"""An export appears only when it is whole, and what a killed one leaves is cleared by the next."""

import contextlib
import fcntl
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from crossfield.pipeline.errors import UserError
from crossfield.pipeline.serving.layout import RECORD_FILE
from crossfield.pipeline.storage import Location

UNFINISHED = ".unfinished"  # the draft's folder
MOVING = f"{UNFINISHED}/moving"  # lists what is on its way into a folder that is being filled


@contextlib.contextmanager
def publishing(out: Location) -> Iterator[Path]:
    """A local folder to write in, which becomes `out` if the block ends well."""
    leftovers = _leftovers(out)
    fill = out.exists() or not out.is_local
    with contextlib.ExitStack() as stack:
        if out.is_local:  # on the same disk, since `out` may be a mount
            scratch = out / UNFINISHED if fill else out.parent / f".{out.name}{UNFINISHED}"
            stack.enter_context(_owned(scratch, out))
        else:
            scratch = Location.of(stack.enter_context(tempfile.TemporaryDirectory()))
        for leftover in (*leftovers, draft := scratch / "export"):
            leftover.delete()
        yield Path(draft.uri)
        if fill:
            _fill(out, draft)
        else:
            os.rename(draft.uri, out.uri)


def _leftovers(out: Location) -> list[Location]:
    """What a killed export had moved into `out`. Anything else there is refused."""
    taken = UserError(f"{out} already exists. Export to a new or empty folder.")
    if out.info().is_file:
        raise taken
    entries = [entry for entry, _ in out.entries() if entry.name != UNFINISHED]
    listed = (out / MOVING).read_bytes().decode().split("\n") if (out / MOVING).exists() else []
    if any(entry.name not in listed for entry in entries):
        raise taken
    return entries


@contextlib.contextmanager
def _owned(scratch: Location, out: Location) -> Iterator[None]:
    """The lock ends with its process, however that ends."""
    scratch.mkdir()
    handle = os.open(scratch.uri, os.O_RDONLY)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"Another export is writing to {out}.") from None
        try:
            yield
        finally:
            if not (out / MOVING).exists():
                scratch.delete()
    finally:
        os.close(handle)


def _fill(out: Location, draft: Location) -> None:
    """The record comes last."""
    record = (draft / RECORD_FILE).read_bytes()
    (draft / RECORD_FILE).delete()
    names = os.listdir(draft.uri)
    (out / MOVING).write_bytes("\n".join(names).encode())
    if out.is_local:
        for name in names:
            os.rename((draft / name).uri, (out / name).uri)
    else:
        draft.copy_to(out)
    (out / RECORD_FILE).write_bytes(record)
    (out / UNFINISHED).delete()
