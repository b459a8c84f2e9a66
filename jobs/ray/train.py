"""The driver's side of a job on Ray Train, which restarts workers from the last checkpoint."""

import contextlib
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import ray

from crossfield.jobs.ray.internals import withdraw_request
from crossfield.jobs.ray.session import TERMINATED
from crossfield.jobs.training.resources import Resources
from crossfield.jobs.training.worker import Job, Result, StopCheck
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.events import Event, Listener, Notice

POLL_SECONDS = 0.2
QUIET_SECONDS = 45  # without workers, before the user is told why nothing happens
WAIT_MINUTES = 60  # without workers, before the job gives up

Outcome = Result | BaseException


class Supervisor:
    """An actor that owns the Ray Train run, so that killing it ends every process of the run.

    It also carries events and the outcome to the driver, and a request to stop to the workers.
    """

    def __init__(self) -> None:
        from crossfield.jobs.ray import workers  # Ray Train loads while the driver prepares

        self._make_trainer, self._fit = workers.make_trainer, workers.fit
        self._trainer: Any = None
        self._events: list[Event] = []
        self._outcome: Outcome | None = None
        self._reservation: Any = None
        self._running = self._stopping = False
        self._workers = self._failures = 0

    def fit(self, job: Job, resources: Resources) -> None:
        self._most_restarts = job.settings.train.max_restarts
        this = ray.get_runtime_context().current_actor
        self._trainer = self._make_trainer(job, resources, this, WAIT_MINUTES)
        if error := self._fit(self._trainer, job):
            self.settle(error)

    def began(self, workers: int, reservation: Any) -> None:
        if self._workers not in (0, workers):
            self.post(Notice(f"Going on with {workers} of the workers."))
        self._running, self._workers, self._reservation = True, workers, reservation

    def failed(self, cause: str) -> None:
        self._running = False
        self._failures += 1
        if self._outcome is None and self._failures <= self._most_restarts:
            count = f"{self._failures} of at most {self._most_restarts}"
            self.post(Notice(f"{cause} Restarting from the last checkpoint ({count})."))

    def post(self, event: Event) -> None:
        self._events.append(event)

    def settle(self, outcome: Outcome) -> None:
        """The first outcome stands: what the other ranks raise next only follows from it."""
        if self._outcome is None:
            self._outcome = outcome

    def is_stopping(self) -> bool:
        return self._stopping

    def release(self) -> Any:
        """Gives the workers' reservation, to be removed once nothing can make another."""
        if self._trainer:
            withdraw_request(self._trainer)
        return self._reservation

    def collect(self, stop: bool) -> tuple[list[Event], bool, Outcome | None]:
        self._stopping = stop
        outcome = self._outcome  # read first, so that no event before it is missed
        events = [self._events.pop(0) for _ in range(len(self._events))]
        return events, self._running, outcome


@contextlib.contextmanager
def ray_trainer(resources: Resources) -> Iterator[Callable[[Job, Listener, StopCheck], Result]]:
    beside_driver = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    # One thread runs `fit`. The other takes the remaining calls, in order.
    actor = ray.remote(num_cpus=0, label_selector=beside_driver, concurrency_groups={"fit": 1})
    supervisor = actor(Supervisor).remote()
    try:
        yield partial(_train, supervisor, resources)
    finally:
        ray.kill(supervisor)


def _train(
    supervisor: Any, resources: Resources, job: Job, listener: Listener, should_stop: StopCheck
) -> Result:
    fitting = supervisor.fit.options(concurrency_group="fit").remote(job, resources)
    try:
        outcome = _follow(supervisor, fitting, resources, listener, should_stop)
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome
    finally:
        with contextlib.suppress(ray.exceptions.RayError):
            # Ray would keep the workers' cores and GPUs reserved until this process exits.
            reservation = ray.get(supervisor.release.remote(), timeout=5)
            ray.kill(supervisor)
            if reservation:
                ray.util.remove_placement_group(reservation)
        (job.run.folder / "ray-train").delete()


def _follow(
    supervisor: Any, fitting: Any, resources: Resources, listener: Listener, should_stop: StopCheck
) -> Outcome:
    gpu = " and 1 GPU" * (resources.device == "cuda")
    wanted = f"the workers ({resources.workers} x {resources.cpus_per_worker} CPU{gpu})"
    last_running, told = time.monotonic(), False
    while True:
        ended, _ = ray.wait([fitting], timeout=POLL_SECONDS)
        events, running, outcome = ray.get(supervisor.collect.remote(should_stop()))
        for event in events:
            listener(event)
        if outcome is not None:
            return outcome
        ray.get(ended)  # raises what went wrong in Ray Train itself
        waited = time.monotonic() - last_running
        if running:
            last_running, told = time.monotonic(), False
        elif should_stop():
            return SystemExit(TERMINATED)  # there is nothing to save
        elif waited > WAIT_MINUTES * 60:
            return UserError(
                f"Ray found no room for {wanted} in {WAIT_MINUTES} minutes. Resume the run when "
                "there is, or with a lower train.workers or train.min_workers."
            )
        elif waited > QUIET_SECONDS and not told:
            listener(Notice(f"Waiting up to {WAIT_MINUTES} minutes for Ray to start {wanted}."))
            told = True
