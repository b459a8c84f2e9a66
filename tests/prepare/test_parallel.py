"""The map that hands out a job's chores."""

import signal
import threading
import time

import polars  # noqa: F401  (its signal handler restarts waits)
import pytest

from crossfield.jobs.parallel import CHORES_A_CPU, _ahead, map_on_threads
from crossfield.pipeline.parallel import stop_if_abandoned


def test_ctrl_c_does_not_wait_for_a_long_chore():
    finished = []

    def long_chore(item):
        time.sleep(0.1)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        for _ in range(1000):
            time.sleep(0.02)
            stop_if_abandoned()
        finished.append(item)

    with pytest.raises(KeyboardInterrupt):
        list(map_on_threads(long_chore, [1]))
    assert not finished


def test_the_chores_under_way_follow_a_cluster_that_grows_and_shrinks():
    drawn, cpus = [], 0
    results = _ahead((drawn.append(item) or item for item in range(100)), lambda: cpus)
    assert (next(results), len(drawn)) == (0, CHORES_A_CPU)
    cpus = 16
    assert (next(results), len(drawn)) == (1, 1 + 16 * CHORES_A_CPU)
    cpus = 1
    assert (next(results), len(drawn)) == (2, 1 + 16 * CHORES_A_CPU)
    assert list(results) == list(range(3, 100))
