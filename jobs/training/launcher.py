"""Starts a job's workers: in this process, under `torchrun`, or through Ray Train."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from functools import partial

import torch

from crossfield.jobs.ray.cluster import cluster_resources, cluster_session
from crossfield.jobs.ray.session import (
    cluster_address,
    in_actor,
    is_connected,
    on_sigterm,
    ray_session,
)
from crossfield.jobs.training import torchrun
from crossfield.jobs.training.resources import Node, Resources, choose_resources
from crossfield.jobs.training.worker import Job, Result, StopCheck, work
from crossfield.pipeline.config.settings import Settings
from crossfield.pipeline.events import Listener
from crossfield.pipeline.machine import usable_cpus
from crossfield.pipeline.training.worker import lone_process_group

Launch = Callable[[Job, Listener], Result]
Start = Callable[[Job, Listener, StopCheck], Result]


@contextlib.contextmanager
def launcher(settings: Settings) -> Iterator[Launch]:
    """Refuses on entry what can never be had, before there is a run."""
    with _starter(settings) as start:

        def launch(job: Job, listener: Listener) -> Result:
            asked = threading.Event()
            with on_sigterm(asked.set):
                return start(job, listener, asked.is_set)

        yield launch


def local_resources(settings: Settings) -> Resources:
    node = Node(usable_cpus(), torch.cuda.device_count())
    return choose_resources(settings.train, [node], "this machine")


@contextlib.contextmanager
def _starter(settings: Settings) -> Iterator[Start]:
    if torchrun.is_active():
        yield torchrun.lead(settings)
    elif _stays_here(settings) and (local := local_resources(settings)).workers == 1:
        yield partial(_in_this_process, local)
    else:
        private = not (cluster_address(settings.ray) or is_connected())
        with cluster_session(settings), ray_session(settings.ray):
            from crossfield.jobs.ray.train import ray_trainer

            resources = local_resources(settings) if private else cluster_resources(settings)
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
    with lone_process_group(resources.device):
        return work(job, device, job.settings.train.cpus_per_worker, listener, should_stop)
