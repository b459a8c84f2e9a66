"""Under `torchrun`: the first rank prepares and tracks, and hands the job to the others."""

import os
import signal
from datetime import timedelta
from typing import Any

from jobs.worker import Job, Result, StopCheck, work
from pipeline.config.settings import Settings
from pipeline.errors import UserError
from pipeline.events import Listener, ignore

PREPARATION_TIMEOUT = timedelta(days=2)  # how long the other ranks wait for the first


def is_active() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def is_follower() -> bool:
    return is_active() and os.environ["RANK"] != "0"


def lead(job: Job, listener: Listener, should_stop: StopCheck) -> Result:
    return _work_in_group(job.settings, job, listener, should_stop)


def follow(settings: Settings) -> None:
    # torchrun sends SIGTERM to every rank. The first one asks the others to save and stop.
    signal.signal(signal.SIGTERM, lambda *_: _exit_unless_training())
    _work_in_group(settings, None, ignore, lambda: False)


def _exit_unless_training() -> None:
    import torch.distributed as dist

    if not dist.is_initialized():
        raise SystemExit(128 + signal.SIGTERM)


def _work_in_group(
    settings: Settings, job: Job | None, listener: Listener, should_stop: StopCheck
) -> Result:
    import torch
    import torch.distributed as dist

    from pipeline.training.worker import backend_for

    train, workers = settings.train, int(os.environ["WORLD_SIZE"])
    if train.workers not in (None, workers):
        raise UserError(f"train.workers={train.workers}, but torchrun started {workers} processes.")
    on_gpu = train.device == "cuda" or (train.device == "auto" and torch.cuda.is_available())
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu")
    dist.init_process_group(backend_for(device.type), timeout=PREPARATION_TIMEOUT)
    try:
        shared: list[Any] = [job]
        dist.broadcast_object_list(shared, device=torch.device("cpu"))
        job = shared[0]
        assert job is not None
        if not (job.run.folder / "run.json").exists():
            raise UserError(
                f"Not every node can see {job.run.folder}. Set workdir to shared storage."
            )
        return work(job, device, train.cpus_per_worker, listener, should_stop)
    finally:
        dist.destroy_process_group()
