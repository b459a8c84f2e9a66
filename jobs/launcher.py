"""Starts a job's workers: in this process, under `torchrun`, or through Ray Train."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from functools import partial

import torch

from jobs import torchrun
from jobs.ray_session import cluster_address, ray_session
from jobs.resources import Node, Resources, choose_resources
from jobs.worker import Job, Result, StopCheck, work
from pipeline.config.settings import Settings
from pipeline.events import Listener
from pipeline.training.worker import lone_process_group

Launch = Callable[[Job, Listener], Result]


@contextlib.contextmanager
def launcher(settings: Settings) -> Iterator[Launch]:
    """Refuses on entry what can never be had, before there is a run."""
    with contextlib.ExitStack() as stack:
        start: Callable[[Job, Listener, StopCheck], Result]
        if torchrun.is_active():
            start = torchrun.lead
        elif _stays_here(settings) and (local := local_resources(settings)).workers == 1:
            start = partial(_in_this_process, local)
        else:
            from jobs import ray_train

            stack.enter_context(ray_session(settings.ray))
            start = partial(ray_train.train_on_ray, ray_train.cluster_resources(settings))

        def launch(job: Job, listener: Listener) -> Result:
            with stop_on_sigterm() as should_stop:
                return start(job, listener, should_stop)

        yield launch


def local_resources(settings: Settings) -> Resources:
    node = Node(len(os.sched_getaffinity(0)), torch.cuda.device_count())
    return choose_resources(settings.train, [node], "this machine")


@contextlib.contextmanager
def stop_on_sigterm() -> Iterator[StopCheck]:
    asked = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield asked.is_set
        return
    previous = signal.signal(signal.SIGTERM, lambda *_: asked.set())
    try:
        yield asked.is_set
    finally:
        signal.signal(signal.SIGTERM, previous)


def _stays_here(settings: Settings) -> bool:
    """On a lone machine, or inside a Ray actor, such as a trial, that already holds resources."""
    ray = sys.modules.get("ray")
    in_actor = bool(ray and ray.is_initialized() and ray.get_runtime_context().get_actor_id())
    return in_actor or not cluster_address(settings.ray)


def _in_this_process(
    resources: Resources, job: Job, listener: Listener, should_stop: StopCheck
) -> Result:
    device = torch.device("cuda:0" if resources.device == "cuda" else "cpu")
    with lone_process_group(resources.device):
        return work(job, device, job.settings.train.cpus_per_worker, listener, should_stop)
