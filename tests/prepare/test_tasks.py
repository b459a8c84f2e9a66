"""The map that runs a small job's tasks on threads."""

import signal
import threading
import time

import polars  # noqa: F401  (its signal handler restarts waits)
import pytest

from jobs.tasks import map_on_threads
from pipeline.tasks import stop_if_abandoned


def test_ctrl_c_does_not_wait_for_a_long_task():
    finished = []

    def long_task(item):
        time.sleep(0.1)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        for _ in range(1000):
            time.sleep(0.02)
            stop_if_abandoned()
        finished.append(item)

    with pytest.raises(KeyboardInterrupt):
        list(map_on_threads(long_task, [1]))
    assert not finished
