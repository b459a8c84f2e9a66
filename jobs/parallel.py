"""An ordered, bounded `map`: on Ray, or on threads of this process for small jobs."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import TYPE_CHECKING

from crossfield.pipeline.machine import usable_cpus
from crossfield.pipeline.parallel import CHORES_A_CPU, MapChores, drawn_ahead, this_thread

if TYPE_CHECKING:
    from crossfield.pipeline.config.settings import RaySettings

CPUS = usable_cpus()
MOST_THREADS = 8  # threads share Python's lock, so more CPUs are left to Ray's processes


@contextlib.contextmanager
def chore_map(settings: RaySettings, large: bool) -> Iterator[MapChores]:
    """Ray runs the chores if an address is given, or the job is large enough to repay its start."""
    from crossfield.jobs.ray.session import cluster_address, ray_session

    if large or settings.address or cluster_address(settings):
        with ray_session(settings):
            from crossfield.jobs.ray.chores import map_on_ray

            yield partial(map_on_ray, on_cluster=bool(cluster_address(settings)))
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
        for future in drawn_ahead(started, CHORES_A_CPU * threads):
            while not wait([future], timeout=0.2).done:
                pass  # once Polars is imported, Ctrl-C ends no wait that lacks a timeout
            yield future.result()
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)
