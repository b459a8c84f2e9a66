"""A stage's checkpoints: the best, the last, and the one before it."""

from collections.abc import Iterable

import torch.distributed as dist

from crossfield.pipeline.checkpoints.checkpoint import RECORD, Checkpoint, Progress
from crossfield.pipeline.checkpoints.regions import Region
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.events import Listener, Notice
from crossfield.pipeline.ranks import from_all_ranks
from crossfield.pipeline.storage import Location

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


def best_checkpoint(folder: Location) -> Checkpoint:
    saved = saved_checkpoints(folder)
    if not saved:
        raise UserError(
            f"There is no checkpoint in {folder} yet. `crossfield resume` continues a run."
        )
    best = best_of(saved[0])
    best.verify()
    return best


def save_checkpoint(folder: Location, regions: Iterable[Region], progress: Progress) -> None:
    """Every rank calls this."""
    checkpoint = checkpoint_at(folder, progress.step)
    if dist.get_rank() == 0:
        checkpoint.folder.delete()  # what an interrupted attempt left
    dist.barrier()
    checkpoint.save(regions, progress)
    if dist.get_rank() == 0:
        newest = saved_checkpoints(folder)[:KEPT]
        kept = {c.folder for c in newest} | {best_of(c).folder for c in newest}
        for old, _ in folder.entries():
            if old not in kept:
                (old / RECORD).delete()
                old.delete()
    dist.barrier()


def last_whole_checkpoint(folder: Location, listener: Listener) -> Checkpoint | None:
    """Every rank calls this, and checks a share of the files. Damaged newer ones are removed."""
    rank, workers = dist.get_rank(), dist.get_world_size()
    damaged: list[tuple[Checkpoint, str]] = []
    for checkpoint in saved_checkpoints(folder):
        problem = None
        try:
            checkpoint.verify(rank, workers)
            if best_of(checkpoint).folder != checkpoint.folder:
                best_of(checkpoint).verify(rank, workers)
        except UserError as error:
            problem = str(error)
        if problems := list(filter(None, from_all_ranks(problem))):
            damaged.append((checkpoint, problems[0]))
            continue
        for newer, problem in damaged:
            listener(Notice(f"{problem} Falling back to step {checkpoint.record.progress.step}."))
            if rank == 0:
                newer.folder.delete()
        return checkpoint
    if damaged:
        raise UserError(f"{damaged[0][1]} No earlier checkpoint is whole.")
    return None
