"""A stage's checkpoints: the best, the last, and the one before it."""

import contextlib
import errno
from collections.abc import Iterable
from functools import partial

from crossfield.pipeline.checkpoints.checkpoint import RECORD, Checkpoint, Progress
from crossfield.pipeline.checkpoints.regions import Region
from crossfield.pipeline.checkpoints.together import on_first_rank
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.events import Listener, Notice
from crossfield.pipeline.storage import Location
from crossfield.pipeline.versioned import LaterVersion, write_versioned

KEPT = 2  # so that there is one to fall back to


def checkpoint_at(folder: Location, step: int) -> Checkpoint:
    return Checkpoint(folder / f"step-{step:010d}")


def saved_checkpoints(folder: Location) -> list[Checkpoint]:
    """Those whose writing was finished, newest first."""
    steps = [step for step, _ in folder.entries() if step.name.startswith("step-")]
    return [Checkpoint(step) for step in reversed(steps) if (step / RECORD).exists()]


def best_of(checkpoint: Checkpoint) -> Checkpoint:
    """The best by validation when this one was saved; itself if there was no validation."""
    best_step = checkpoint.record.progress.best_step
    return checkpoint if best_step is None else checkpoint_at(checkpoint.folder.parent, best_step)


def best_checkpoint(folder: Location, shared: bool = False) -> Checkpoint:
    """Verified. If `shared`, every rank calls this, and checks some of the files."""
    saved = saved_checkpoints(folder)
    if not saved:
        raise UserError(
            f"There is no checkpoint in {folder} yet. `crossfield resume` continues a run."
        )
    best = best_of(saved[0])
    best.verify(shared)
    return best


def save_checkpoint(folder: Location, regions: Iterable[Region], progress: Progress) -> None:
    """Every rank calls this."""
    checkpoint = checkpoint_at(folder, progress.step)
    on_first_rank(lambda: _remove(checkpoint.folder))  # what an interrupted attempt left
    try:
        checkpoint.save(regions, progress)
    except OSError as error:
        with contextlib.suppress(OSError):
            on_first_rank(lambda: _remove(checkpoint.folder))
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        raise UserError(
            f"Cannot write the checkpoint {checkpoint.folder}: "
            f"{'the disk is full' if full else str(error).rstrip('.')}. "
            "Once that is mended, `crossfield resume` continues the run."
        ) from None
    on_first_rank(lambda: _remove_old(folder))


def last_whole_checkpoint(folder: Location, listener: Listener) -> Checkpoint | None:
    """Every rank calls this. Damaged newer ones are removed, and it replaces a damaged best."""
    damaged: list[tuple[Checkpoint, str]] = []
    for checkpoint in saved_checkpoints(folder):
        if not (problem := _damage(checkpoint)):
            break
        damaged.append((checkpoint, problem))
    else:
        if damaged:
            raise UserError(f"{damaged[0][1]} No earlier checkpoint is whole.")
        return None
    progress, best = checkpoint.record.progress, best_of(checkpoint)
    for newer, problem in damaged:
        listener(Notice(f"{problem} Falling back to step {progress.step}."))
        on_first_rank(partial(_remove, newer.folder))
    if best.folder != checkpoint.folder and (problem := _damage(best)):
        listener(Notice(f"{problem} It was the best; step {progress.step} takes its place."))
        progress.best_step, progress.best_metrics = progress.step, {}
        on_first_rank(lambda: write_versioned(checkpoint.record, checkpoint.folder / RECORD))
    return checkpoint


def _damage(checkpoint: Checkpoint) -> str | None:
    try:
        checkpoint.verify(shared=True)
    except LaterVersion:  # not to be removed
        raise
    except UserError as error:
        return str(error)
    return None


def _remove_old(folder: Location) -> None:
    newest = saved_checkpoints(folder)[:KEPT]
    kept = {c.folder for c in newest} | {best_of(c).folder for c in newest}
    for old, _ in folder.entries():
        if old not in kept:
            _remove(old)


def _remove(folder: Location) -> None:
    (folder / RECORD).delete()  # first, so that what is left never counts as whole
    folder.delete()
