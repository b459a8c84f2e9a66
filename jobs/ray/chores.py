"""An ordered, bounded `map` on Ray."""

import os
import pickle
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

import ray
from ray import cloudpickle

from crossfield.jobs.ray.cluster import cpus_for_chores
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.parallel import CHORES_A_CPU


def map_on_ray[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], on_cluster: bool
) -> Iterator[Result]:
    chore = ray.remote(num_cpus=1)(_run_pickled)
    shared = ray.put(cloudpickle.dumps((function, uuid.uuid4())))
    started = (chore.remote(shared, cloudpickle.dumps(item)) for item in items)
    for reference in _as_room_allows(started, on_cluster):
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


def _as_room_allows(started: Iterator[Any], on_cluster: bool) -> Iterator[Any]:
    """The same chores, each once it has finished, and drawn early enough for the CPUs there are.

    An autoscaler adds nodes for every chore that waits for a CPU: in the end, those with GPUs.
    """
    held: deque[Any] = deque()
    unfinished: list[Any] = []
    while True:
        up, at_most = (max(cpus, 1) for cpus in cpus_for_chores())
        room = CHORES_A_CPU * up - len(held)
        if on_cluster:
            room = min(room, at_most - len(unfinished))
        new = list(islice(started, max(room, 0)))
        held += new
        unfinished += new
        if not held:
            return
        if held[0] in unfinished:
            ray.wait(unfinished, timeout=1, fetch_local=False)
        _, unfinished = ray.wait(
            unfinished, num_returns=len(unfinished), timeout=0, fetch_local=False
        )
        if held[0] not in unfinished:
            yield held.popleft()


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
