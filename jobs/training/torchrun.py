"""Under `torchrun`: the first rank prepares and tracks, and hands the job to the others."""

import os
import pickle
import signal
from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING

from crossfield.jobs.ray.cluster import marker_in, require_shared_tracking, unshared_workdir
from crossfield.jobs.training.resources import choose_device
from crossfield.jobs.training.worker import Job, Result, StopCheck, work
from crossfield.pipeline.config.settings import Settings
from crossfield.pipeline.config.train import TrainSettings
from crossfield.pipeline.embedding.installation import check_gpus
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.events import Listener, ignore
from crossfield.pipeline.machine import usable_cpus
from crossfield.pipeline.storage import Location

if TYPE_CHECKING:
    import torch
    from torch.distributed import Store

PREPARATION_TIMEOUT = timedelta(days=2)  # how long the other ranks wait for the first


def is_active() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def is_follower() -> bool:
    return is_active() and os.environ["RANK"] != "0"


def lead(settings: Settings) -> Callable[[Job, Listener, StopCheck], Result]:
    """Checks the other ranks at once, and gives the function that sets them to work."""
    workers = int(os.environ["WORLD_SIZE"])
    if settings.train.workers not in (None, workers):
        raise UserError(
            f"train.workers={settings.train.workers}, but torchrun started {workers} processes. "
            f"Set train.workers={workers}."
        )
    _device(settings.train)  # refuses before there is a run
    if _local_workers() < workers:
        require_shared_tracking(settings)
    store = _store()
    with marker_in(settings.workdir) as marker:
        store.set("marker", marker.uri)
        for rank in range(1, workers):
            if store.get(f"sees-marker/{rank}") != b"True":
                raise unshared_workdir(settings.workdir, f"Rank {rank}")

    def start(job: Job, listener: Listener, should_stop: StopCheck) -> Result:
        store.set("job", pickle.dumps(job))  # type: ignore[arg-type]
        return _work_in_group(store, job, listener, should_stop)

    return start


def follow(settings: Settings) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's handler cannot end a wait in torch
    store = _store()
    marker = Location(store.get("marker").decode())
    store.set(f"sees-marker/{os.environ['RANK']}", str(marker.exists()))
    store.wait(["job"], PREPARATION_TIMEOUT)
    # torchrun sends SIGTERM to every rank. The first one asks the others to save and stop.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    _work_in_group(store, pickle.loads(store.get("job")), ignore, lambda: False)


def _local_workers() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", os.environ["WORLD_SIZE"]))


def _store() -> Store:
    import torch.distributed as dist

    store, _, _ = next(dist.rendezvous("env://"))
    return dist.PrefixStore(f"attempt-{os.environ.get('TORCHELASTIC_RESTART_COUNT')}", store)


def _device(train: TrainSettings) -> torch.device:
    import torch

    gpus = torch.cuda.device_count()
    if choose_device(train, gpus, "this machine") == "cpu":
        return torch.device("cpu")
    if gpus < _local_workers():
        raise UserError(
            f"torchrun started {_local_workers()} processes on a machine with {gpus} GPUs. "
            "Start fewer, or set train.device=cpu."
        )
    check_gpus()
    return torch.device("cuda", int(os.environ["LOCAL_RANK"]))


def _work_in_group(store: Store, job: Job, listener: Listener, should_stop: StopCheck) -> Result:
    import torch.distributed as dist

    from crossfield.pipeline.training.worker import backend_for

    train, rank, workers = job.settings.train, os.environ["RANK"], os.environ["WORLD_SIZE"]
    device = _device(train)
    threads = train.cpus_per_worker or max(usable_cpus() // _local_workers(), 1)
    backend = backend_for(device.type)
    dist.init_process_group(backend, store=store, rank=int(rank), world_size=int(workers))
    try:
        result = work(job, device, threads, listener, should_stop)
        dist.barrier()  # a gloo thread that still frees a tensor when Python exits aborts it
        return result
    finally:
        dist.destroy_process_group()
