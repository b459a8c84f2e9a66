"""The map that hands out a job's chores."""

import signal
import threading
import time

import polars  # noqa: F401  (its signal handler restarts waits)
import pytest

from crossfield.jobs.parallel import map_on_threads
from crossfield.jobs.ray import chores, cluster
from crossfield.jobs.training.resources import Node
from crossfield.pipeline.parallel import CHORES_A_CPU, stop_if_abandoned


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


HEAD, CPU_NODE, GPU_NODE = Node(0, 0), Node(16, 0), Node(32, 4)


class Cluster:
    """Stands in for Ray. A wait that would block finishes the oldest chore."""

    def __init__(self, monkeypatch, up):
        self.up, self.drawn, self.finished, self.demand = up, 0, 0, 0
        monkeypatch.setattr(chores.ray, "wait", self.wait)
        monkeypatch.setattr(cluster, "_nodes_up", self.nodes)

    def nodes(self, head_only=False):
        return [HEAD] if head_only else self.up

    def start(self, count):
        for item in range(count):
            self.drawn += 1
            self.demand = max(self.demand, self.drawn - self.finished)
            yield item

    def wait(self, items, timeout, **_):
        self.finished += bool(timeout)
        return None, [item for item in items if item >= self.finished]


def test_the_chores_under_way_follow_a_cluster_that_grows_and_shrinks(monkeypatch):
    monkeypatch.setenv(cluster.NODE_GROUPS, '[{"most": 8, "cpus": 16}]')
    ray = Cluster(monkeypatch, [HEAD])
    results = chores._as_room_allows(ray.start(100), on_cluster=True)
    assert (next(results), ray.drawn) == (0, CHORES_A_CPU)
    ray.up = [HEAD, CPU_NODE]
    assert (next(results), ray.drawn) == (1, 1 + 16 * CHORES_A_CPU)
    ray.up = [HEAD]
    assert (next(results), ray.drawn) == (2, 1 + 16 * CHORES_A_CPU)
    assert list(results) == list(range(3, 100))


@pytest.mark.parametrize(
    ("stated", "up", "demand"),
    [
        (True, [HEAD, CPU_NODE, CPU_NODE], 32),
        (True, [HEAD, CPU_NODE], 32),
        (True, [HEAD, CPU_NODE, GPU_NODE], 64),
        (False, [HEAD, CPU_NODE], 16),
    ],
)
def test_chores_never_make_an_autoscaler_add_gpus(monkeypatch, stated, up, demand):
    groups = '[{"most": 2, "cpus": 16}, {"most": 2, "cpus": 32, "gpus": 4}]'
    monkeypatch.setenv(cluster.NODE_GROUPS, groups if stated else "[]")
    ray = Cluster(monkeypatch, up)
    assert list(chores._as_room_allows(ray.start(300), on_cluster=True)) == list(range(300))
    assert ray.demand == demand
