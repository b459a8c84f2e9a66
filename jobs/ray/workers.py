"""The cluster's side of a job on Ray Train. Only the workers import torch."""

import os
import socket
import traceback
import uuid
from typing import Any

import psutil
import ray
import ray.train
from ray.train.backend import Backend, BackendConfig
from ray.train.collective import broadcast_from_rank_zero

from crossfield.jobs.environment import prepare_environment
from crossfield.jobs.ray.internals import lean_trainer, lost_ranks
from crossfield.jobs.training.resources import Resources
from crossfield.jobs.training.worker import Job, work
from crossfield.pipeline.embedding.installation import check_gpus
from crossfield.pipeline.errors import Stopped, UserError


class _SharedGpus(Backend):
    share_cuda_visible_devices = True  # NCCL and TorchRec address a node's GPUs by local rank


class _OwnProcessGroup(BackendConfig):
    """Ray's torch backend listens on every interface, and loads torch into the controller."""

    backend_cls = _SharedGpus


class _ReportFailures(ray.train.UserCallback):
    def __init__(self, supervisor: Any) -> None:
        self._supervisor = supervisor

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        ray.get(self._supervisor.failed.remote(_cause(worker_exceptions)))


def make_trainer(job: Job, resources: Resources, supervisor: Any, wait_minutes: int) -> Any:
    train = job.settings.train
    os.environ.setdefault("RAY_TRAIN_METRICS_ENABLED", "0")
    if ray.util.get_node_ip_address() == "127.0.0.1":  # no cloud reclaims such a node
        os.environ.setdefault("RAY_TRAIN_ENABLE_PREEMPTION_WATCHER", "0")
    elastic = train.min_workers not in (None, resources.workers)
    file_system, scratch = (job.run.folder / "ray-train").resolve()
    return lean_trainer(
        lambda: _work(job, resources, supervisor),
        backend_config=_OwnProcessGroup(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=(train.min_workers, resources.workers) if elastic else resources.workers,
            use_gpu=resources.device == "cuda",
            resources_per_worker={"CPU": resources.cpus_per_worker},
        ),
        run_config=ray.train.RunConfig(
            name=uuid.uuid4().hex,  # a name that Ray Train has seen would resume its old state
            storage_filesystem=file_system,
            storage_path=scratch,
            callbacks=[_ReportFailures(supervisor)],
            failure_config=ray.train.FailureConfig(
                max_failures=train.max_restarts,
                max_preemption_failures=train.max_restarts,
                # Each minute without room for the workers counts as one of these.
                controller_failure_limit=wait_minutes * (train.max_restarts + 1),
            ),
        ),
    )


def fit(trainer: Any, job: Job) -> UserError | None:
    """Gives the error, if workers were lost more often than they may restart."""
    try:
        trainer.fit()
    except ray.train.WorkerGroupError as error:
        if not lost_ranks(error.worker_failures):
            raise
        return UserError(
            f"{_cause(error.worker_failures)} That was after train.max_restarts="
            f"{job.settings.train.max_restarts} restarts. If memory ran out, add workers. "
            f"Continue with: crossfield resume {job.run.folder}"
        )
    return None


def _cause(errors: dict[int, Exception]) -> str:
    if lost := lost_ranks(errors):
        return f"Worker {lost[0]} was lost."
    rank, error = next(iter(errors.items()))
    return f"Worker {rank} failed ({traceback.format_exception_only(error)[0].splitlines()[0]})."


def _work(job: Job, resources: Resources, supervisor: Any) -> None:
    context = ray.train.get_context()
    first = context.get_world_rank() == 0
    if first:
        reservation = ray.util.get_current_placement_group()
        ray.get(supervisor.began.remote(context.get_world_size(), reservation))
    prepare_environment()

    def should_stop() -> bool:
        return first and ray.get(supervisor.is_stopping.remote())

    try:
        device = _join_group(context, resources.device)
        result = work(job, device, resources.cpus_per_worker, supervisor.post.remote, should_stop)
    except RuntimeError, OSError:
        raise  # a lost peer or a storage fault looks like this, and a restart may mend it
    except Stopped as stopped:
        if first:
            ray.get(supervisor.settle.remote(stopped))
    except UserError as error:
        ray.get(supervisor.settle.remote(error))
    except Exception:
        ray.get(supervisor.settle.remote(RuntimeError(f"In a worker:\n{traceback.format_exc()}")))
    else:
        if first:
            ray.get(supervisor.settle.remote(result))


def _join_group(context: Any, device_type: str) -> Any:
    """Makes the process group, on the address by which Ray knows this node. Gives the device."""
    import torch
    import torch.distributed as dist

    from crossfield.pipeline.training.worker import backend_for

    rank, workers = context.get_world_rank(), context.get_world_size()
    os.environ["LOCAL_RANK"] = str(context.get_local_rank())
    os.environ["LOCAL_WORLD_SIZE"] = str(context.get_local_world_size())
    host = ray.util.get_node_ip_address()
    for name, addresses in psutil.net_if_addrs().items():
        if any(address.address == host for address in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)

    store: dist.Store
    if context.get_local_world_size() == workers:
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
        # The working folder is Ray Train's own, for this run on this node.
        store = dist.FileStore(broadcast_from_rank_zero(os.path.abspath(uuid.uuid4().hex)), workers)
    elif rank == 0:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        server = socket.create_server((host, 0), family=family)
        _, port = broadcast_from_rank_zero((host, server.getsockname()[1]))
        store = dist.TCPStore(host, port, workers, True, master_listen_fd=server.detach())
    else:
        host, port = broadcast_from_rank_zero(None)
        store = dist.TCPStore(host, port, workers)

    device = torch.device("cpu")
    if device_type == "cuda":
        from ray.train.torch import get_device

        check_gpus()
        device = get_device()
        torch.cuda.set_device(device)
    dist.init_process_group(backend_for(device_type), store=store, rank=rank, world_size=workers)
    return device
