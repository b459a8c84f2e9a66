"""Starts a job's workers: in this process, under `torchrun`, or through Ray Train."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch

from crossfield.jobs.ray.cluster import check_cluster_gpus, cluster_resources, cluster_session
from crossfield.jobs.ray.session import (
    cluster_address,
    in_actor,
    is_connected,
    on_sigterm,
    ray_session,
)
from crossfield.jobs.training import torchrun
from crossfield.jobs.training.resources import Node, Resources, choose_resources, gpus_worth_using
from crossfield.jobs.training.worker import Job, Result, StopCheck, work
from crossfield.pipeline.config.model import build_model
from crossfield.pipeline.config.settings import RaySettings, Settings
from crossfield.pipeline.embedding.installation import check_gpus
from crossfield.pipeline.embedding.layout import pack_tables, table_bytes
from crossfield.pipeline.events import Listener, Notice
from crossfield.pipeline.machine import usable_cpus
from crossfield.pipeline.training.worker import lone_process_group

Launch = Callable[[Job, Listener], Result]
Start = Callable[[Job, Listener, StopCheck], Result]


@contextlib.contextmanager
def launcher(settings: Settings) -> Iterator[Launch]:
    """Refuses on entry what can never be had, before there is a run."""
    if torchrun.is_active():
        yield partial(_launch, torchrun.lead(settings))
        return
    here = _stays_here(settings)
    with contextlib.nullcontext() if here else cluster_session(settings):
        most = _checked_resources(settings, here)
        if most.workers > 1 and not settings.train.workers:
            yield partial(_launch_on_enough_gpus, most, here)
        else:
            with _starter(settings.ray, most, here) as start:  # while the data are prepared
                yield partial(_launch, start)


def local_resources(settings: Settings) -> Resources:
    node = Node(usable_cpus(), torch.cuda.device_count())
    return choose_resources(settings.train, [node], "this machine")


def _checked_resources(settings: Settings, here: bool) -> Resources:
    local = here or not is_connected()
    resources = local_resources(settings) if local else cluster_resources(settings)
    if resources.device == "cuda":
        (check_gpus if local else check_cluster_gpus)()
    return resources


def _launch(start: Start, job: Job, listener: Listener) -> Result:
    asked = threading.Event()
    with on_sigterm(asked.set):
        return start(job, listener, asked.is_set)


def _launch_on_enough_gpus(most: Resources, here: bool, job: Job, listener: Listener) -> Result:
    train = job.settings.train
    model = build_model(job.run.model_choice(), job.dataset.encoding.features())
    sizes = table_bytes(pack_tables(model, train), train.cuda.fp16_tables)
    workers = min(gpus_worth_using(train, sum(sizes.values())), most.workers)
    if workers < most.workers:
        listener(
            Notice(
                f"Using {workers} of the {most.workers} GPUs, since batches of "
                f"{train.batch_size:,} rows would leave more idle. Set train.workers for more."
            )
        )
    with _starter(job.settings.ray, replace(most, workers=workers), here) as start:
        return _launch(start, job, listener)


@contextlib.contextmanager
def _starter(settings: RaySettings, resources: Resources, here: bool) -> Iterator[Start]:
    if here and resources.workers == 1:
        yield partial(_in_this_process, resources)
        return
    with ray_session(settings):
        from crossfield.jobs.ray.train import ray_trainer

        with ray_trainer(resources) as start:
            yield start


def _stays_here(settings: Settings) -> bool:
    """On a lone machine, or inside a Ray actor, such as a trial, that already holds resources."""
    if is_connected() and (settings.train.workers or 1) > 1:
        return False
    return in_actor() or not cluster_address(settings.ray)


def _in_this_process(
    resources: Resources, job: Job, listener: Listener, should_stop: StopCheck
) -> Result:
    device = torch.device("cuda:0" if resources.device == "cuda" else "cpu")
    threads = job.settings.train.cpus_per_worker or min(torch.get_num_threads(), usable_cpus())
    with lone_process_group(resources.device):
        return work(job, device, threads, listener, should_stop)
