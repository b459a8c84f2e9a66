"""What a training process does, however it was launched."""

import gc
import logging
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from crossfield.pipeline.config.settings import Settings
from crossfield.pipeline.data.manifest import Dataset
from crossfield.pipeline.embedding.installation import load_kernels
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.events import Listener, ignore
from crossfield.pipeline.runs import Run

if TYPE_CHECKING:
    import torch

Result = dict[str, Any]
StopCheck = Callable[[], bool]


@dataclass(frozen=True)
class Job:
    settings: Settings
    dataset: Dataset
    run: Run
    test: bool
    then: tuple[Job, ...] = ()  # for the same workers, which saves starting them again


_last_run_failed = False  # then its traceback held its tables while it ended


def quiet_libraries() -> None:
    """Hide what torch and TorchRec tell their own developers."""
    for library in ("torchrec", "fbgemm_gpu", "torch.distributed", "torch.fx._symbolic_trace"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    logging.getLogger().addFilter(_not_from_torchrec)
    warnings.filterwarnings(
        "ignore", module=r"torchrec\.|fbgemm_gpu\.|torch\.distributed\.c10d_logger"
    )
    warnings.filterwarnings("ignore", r"fbgemm::dense_embedding_codegen_lookup_function")


def _not_from_torchrec(record: logging.LogRecord) -> bool:
    return "/torchrec/" not in record.pathname and "/fbgemm_gpu/" not in record.pathname


def work(
    job: Job,
    device: torch.device,
    threads: int | None,
    listener: Listener,
    should_stop: StopCheck,
) -> Result:
    """Needs a process group. Only the first rank reports to `listener`."""
    first, *others = (_run(own, device, threads, listener, should_stop) for own in (job, *job.then))
    return first | ({"then": others} if others else {})


def _run(
    job: Job, device: torch.device, threads: int | None, listener: Listener, should_stop: StopCheck
) -> Result:
    global _last_run_failed
    load_kernels(device.type == "cuda")
    quiet_libraries()
    import torch

    from crossfield.pipeline.training.run import run_stages
    from crossfield.pipeline.training.trainer import Session
    from crossfield.pipeline.training.worker import Worker

    worker = Worker.of_group(device, threads)
    listener = listener if worker.rank == 0 else ignore
    settings = job.settings
    session = Session(
        job.dataset, job.run, settings.seed, settings.evaluation, worker, listener, should_stop
    )
    if _last_run_failed:
        gc.collect()
    _last_run_failed = True  # until it returns
    gc.freeze()  # so that collecting looks at this run's objects alone, and not at all of torch's
    try:
        result = run_stages(
            session, settings.train, settings.workdir, job.test, settings.final_splits
        )
    except torch.OutOfMemoryError as error:  # a restart would only meet it again
        raise UserError(
            f"Worker {worker.rank} ran out of GPU memory. Lower train.batch_size, add workers, or "
            "make room with train.cuda.fp16_tables=true or train.cuda.host_cache=0.2."
        ) from error
    finally:
        gc.collect()  # TorchRec's modules hold their tables in reference cycles
        gc.unfreeze()
        torch.cuda.empty_cache()
    _last_run_failed = False
    return result
