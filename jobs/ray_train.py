"""Runs a job's workers through Ray Train, which restarts them from the last checkpoint."""

import logging
import os
import signal
import threading
import uuid
from typing import Any

import ray
import ray.train
from ray.train.torch import TorchConfig, TorchTrainer, get_device

from jobs.ray_session import cluster_address
from jobs.resources import Node, Resources, choose_resources
from jobs.worker import Job, Result, StopCheck, work
from pipeline.config.settings import Settings
from pipeline.errors import Stopped, UserError
from pipeline.events import Event, Listener, Notice
from pipeline.training.worker import backend_for

POLL_SECONDS = 0.2


class Mailbox:
    """Carries events and the outcome to the driver, and a request to stop to the workers."""

    def __init__(self) -> None:
        self._events: list[Event] = []
        self._outcome: Result | BaseException | None = None
        self._stop = False
        self._attempts = 0

    def begin(self, workers: int) -> None:
        self._attempts += 1
        if self._attempts > 1:
            text = f"A worker failed. Restarting from the last checkpoint with {workers} workers."
            self._events.append(Notice(text))

    def post(self, event: Event) -> bool:
        self._events.append(event)
        return self._stop

    def collect(self, stop: bool) -> list[Event]:
        events, self._events, self._stop = self._events, [], stop
        return events

    def settle(
        self, outcome: Result | BaseException | None = None
    ) -> Result | BaseException | None:
        """The first outcome stands."""
        if self._outcome is None:
            self._outcome = outcome
        return self._outcome


def cluster_resources(settings: Settings) -> Resources:
    nodes = [
        Node(int(node["Resources"].get("CPU", 0)), int(node["Resources"].get("GPU", 0)))
        for node in ray.nodes()
        if node["Alive"]
    ]
    where = "the cluster" if cluster_address(settings.ray) else "this machine"
    return choose_resources(settings.train, nodes, where)


def train_on_ray(
    resources: Resources, job: Job, listener: Listener, should_stop: StopCheck
) -> Result:
    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    os.environ.setdefault(
        "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.5"
    )  # also how soon the end is seen
    beside_driver = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    mailbox = ray.remote(num_cpus=0, label_selector=beside_driver)(Mailbox).remote()
    relay = _Relay(mailbox, listener, should_stop)
    scratch = job.run.folder / "ray-train"
    interrupt_handler = signal.getsignal(signal.SIGINT)
    relay.start()
    try:
        _trainer(resources, job, mailbox, scratch.resolve()).fit()
        outcome = ray.get(mailbox.settle.remote())
    except ray.train.TrainingFailedError as error:
        outcome = ray.get(mailbox.settle.remote(error))
    except SystemExit:  # how Ray Train ends after Ctrl-C
        raise KeyboardInterrupt from None
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, interrupt_handler)
        relay.finish()
        ray.kill(mailbox)
        scratch.delete()
    if relay.error or isinstance(outcome, BaseException):
        raise relay.error or outcome
    return outcome


def _trainer(
    resources: Resources, job: Job, mailbox: Any, storage: tuple[Any, str]
) -> TorchTrainer:
    train = job.settings.train
    elastic = train.min_workers not in (None, resources.workers)
    return TorchTrainer(
        lambda: _work(job, resources, mailbox),
        torch_config=TorchConfig(backend=backend_for(resources.device)),
        scaling_config=ray.train.ScalingConfig(
            num_workers=(train.min_workers, resources.workers) if elastic else resources.workers,
            use_gpu=resources.device == "cuda",
            resources_per_worker={"CPU": resources.cpus_per_worker},
        ),
        run_config=ray.train.RunConfig(
            name=uuid.uuid4().hex,  # a name that Ray Train has seen would resume its old state
            storage_filesystem=storage[0],
            storage_path=storage[1],
            failure_config=ray.train.FailureConfig(
                max_failures=train.max_restarts,
                controller_failure_limit=train.max_restarts,
                max_preemption_failures=train.max_restarts,
            ),
        ),
    )


def _work(job: Job, resources: Resources, mailbox: Any) -> None:
    if ray.get(mailbox.settle.remote()) is not None:
        return  # a restart cannot mend a user's mistake
    context = ray.train.get_context()
    if context.get_world_rank() == 0:
        mailbox.begin.remote(context.get_world_size())
    stop, reply = False, None

    def post(event: Event) -> None:
        nonlocal stop, reply
        stop = stop or bool(reply and ray.get(reply))  # the earlier reply, long since there
        reply = mailbox.post.remote(event)

    try:
        result = work(job, get_device(), resources.cpus_per_worker, post, lambda: stop)
    except Stopped as stopped:
        ray.get(mailbox.settle.remote(stopped))
    except UserError as error:
        ray.get(mailbox.settle.remote(error))
        raise  # the other ranks may be waiting for this one
    else:
        if context.get_world_rank() == 0:
            ray.get(mailbox.settle.remote(result))


class _Relay(threading.Thread):
    """Hands the workers' events to the driver's listener. One that raises stops the run."""

    def __init__(self, mailbox: Any, listener: Listener, should_stop: StopCheck) -> None:
        super().__init__(daemon=True)
        self._mailbox, self._listener, self._should_stop = mailbox, listener, should_stop
        self._finishing = threading.Event()
        self.error: BaseException | None = None

    def run(self) -> None:
        last = False
        while not last:
            last = self._finishing.wait(POLL_SECONDS)
            stop = self._should_stop() or self.error is not None
            try:
                for event in ray.get(self._mailbox.collect.remote(stop)):
                    self._listener(event)
            except BaseException as error:
                self.error = self.error or error

    def finish(self) -> None:
        self._finishing.set()
        self.join()
