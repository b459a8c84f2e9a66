"""An ordered, bounded `map`: on Ray, or on threads of this process for small jobs."""

import contextlib
import os
import pickle
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any

from crossfield.pipeline.errors import UserError
from crossfield.pipeline.parallel import MapChores, this_thread

if TYPE_CHECKING:
    from crossfield.pipeline.config.settings import RaySettings

CPUS = len(os.sched_getaffinity(0))
CHORES_A_CPU = 4  # under way or waiting to be taken, so that one slow chore idles no CPU
MOST_THREADS = 8  # threads share Python's lock, so more CPUs are left to Ray's processes


@contextlib.contextmanager
def chore_map(settings: RaySettings, large: bool) -> Iterator[MapChores]:
    """Ray runs the chores if an address is given, or the job is large enough to repay its start."""
    from crossfield.jobs.ray.session import cluster_address, ray_session

    if large or settings.address or cluster_address(settings):
        with ray_session(settings):
            yield _map_on_ray
    else:
        yield map_on_threads


def map_on_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    threads = min(CPUS, MOST_THREADS)
    abandoned = threading.Event()
    pool = ThreadPoolExecutor(threads, "chore", setattr, (this_thread, "abandoned", abandoned))
    try:
        started = (pool.submit(function, item) for item in items)
        for future in _ahead(started, lambda: threads):
            while not wait([future], timeout=0.2).done:
                pass  # once Polars is imported, Ctrl-C ends no wait that lacks a timeout
            yield future.result()
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)


def _map_on_ray[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    import ray
    from ray import cloudpickle

    chore = ray.remote(num_cpus=1)(_run_pickled)
    shared = ray.put(cloudpickle.dumps((function, uuid.uuid4())))
    started = (chore.remote(shared, cloudpickle.dumps(item)) for item in items)
    for reference in _ahead(started, lambda: int(ray.cluster_resources().get("CPU", 1))):
        try:
            result = ray.get(reference)
        except (ray.exceptions.OutOfMemoryError, ray.exceptions.WorkerCrashedError) as error:
            raise UserError(
                "A Ray worker died on every try, most likely out of memory. "
                "Give each CPU more memory, and run the command again."
            ) from error
        if isinstance(result, UserError | OSError):
            raise result
        yield result


def _run_pickled(function: bytes, item: bytes) -> Any:
    """Takes bytes, so that Polars is told of its one CPU before unpickling imports it."""
    os.environ.setdefault("POLARS_MAX_THREADS", "1")
    try:
        return _unpickled(function)(pickle.loads(item))
    except (UserError, OSError) as error:  # Ray would wrap the message in a traceback
        return error


@lru_cache(maxsize=1)
def _unpickled(function: bytes) -> Any:
    """One copy for all of a map's chores, so that what it loads and keeps is loaded once."""
    return pickle.loads(function)[0]


def _ahead[Item](started: Iterator[Item], cpus: Callable[[], int]) -> Iterator[Item]:
    """The same items, drawn early enough for the CPUs there are, which an autoscaler changes."""
    waiting: deque[Item] = deque()
    while True:
        room = CHORES_A_CPU * max(cpus(), 1) - len(waiting)
        waiting.extend(islice(started, max(room, 0)))
        if not waiting:
            return
        yield waiting.popleft()
