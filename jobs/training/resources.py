"""From the settings and the hardware at hand to a number of workers and their device."""

from collections.abc import Sequence
from dataclasses import dataclass

from crossfield.pipeline.config.train import CudaSettings, TrainSettings
from crossfield.pipeline.data.order import LANES
from crossfield.pipeline.errors import UserError

ROWS_A_GPU = 4096  # of a step; with fewer, a GPU mostly waits for its host
TABLE_BYTES_A_GPU = 8 << 30  # which leaves room on one of 16 GB


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int


@dataclass(frozen=True)
class Resources:
    workers: int
    device: str
    cpus_per_worker: int


def choose_device(settings: TrainSettings, gpus: int, where: str) -> str:
    device = settings.device if settings.device != "auto" else "cuda" if gpus else "cpu"
    if device == "cuda" and not gpus:
        raise UserError(f"train.device=cuda, but {where} has no GPU that torch can use.")
    if device == "cpu" and settings.cuda != CudaSettings():
        raise UserError("train.cuda settings have no effect on CPU workers. Remove them.")
    return device


def gpus_worth_using(settings: TrainSettings, table_bytes: int) -> int:
    """As many as the batch keeps busy, or as the tables may need."""
    needed = -(-table_bytes // TABLE_BYTES_A_GPU)
    return max(settings.batch_size // ROWS_A_GPU, needed, settings.min_workers or 1)


def choose_resources(
    settings: TrainSettings, up: list[Node], where: str, at_most: Sequence[Node] = ()
) -> Resources:
    """Every GPU by default, else one worker on all cores. `where` names the hardware in errors.

    `at_most` is an autoscaling cluster at full size. The default there is the GPUs that are up,
    or else one node's, since a job should not rent the whole cluster unasked.
    """
    nodes = list(at_most) or up
    gpus = sum(node.gpus for node in nodes)
    device = choose_device(settings, gpus, where)
    on_gpus = device == "cuda"
    at_hand = sum(node.gpus for node in up) or max(node.gpus for node in nodes)
    workers = settings.workers or (min(at_hand, LANES) if on_gpus else 1)
    least = settings.min_workers or workers
    if workers > LANES:
        raise UserError(f"train.workers={workers}: the most is {LANES}.")
    if least > workers:
        raise UserError(f"train.min_workers={least} is more than the {workers} workers.")

    def room(cpus: int) -> int:
        return sum(min(node.cpus // cpus, node.gpus if on_gpus else workers) for node in nodes)

    most = max(node.cpus for node in nodes)
    if on_gpus:  # no more than a GPU's share, or the node's other GPUs would be stranded
        most = min(node.cpus // node.gpus for node in nodes if node.gpus)
    shares = [cpus for cpus in range(1, most + 1) if room(cpus) >= workers]
    cpus = settings.cpus_per_worker or max(shares, default=1)
    if room(cpus) < least:
        raise UserError(
            f"{least} workers need {least * cpus} cores ({cpus} each)"
            f"{f' and {least} GPUs' if on_gpus else ''}, but {where} has "
            f"{sum(node.cpus for node in nodes)} cores and {gpus} GPUs"
            f"{' at full size' if at_most else ''}. "
            "Lower train.workers or train.cpus_per_worker."
        )
    return Resources(workers, device, cpus)
