"""What this process may use. In a container, the CPUs and the memory are not the host's."""

import math
import os
import shutil
import sysconfig
from collections.abc import Iterator
from pathlib import Path

import psutil

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def usable_cpus() -> int:
    quotas = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    shares = [math.ceil(quota / period) for quota, period in quotas]
    return min([os.process_cpu_count() or 1, *shares])


def usable_memory() -> int:
    """In bytes."""
    limits = [*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().total, *(limit for (limit,) in limits)])


def lacking_to_compile() -> str | None:
    """What `torch.compile` would miss here, with the way to get it."""
    if not shutil.which(os.environ.get("CXX", "g++")):
        return "g++ (apt install g++)"
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return f"Python.h (apt install python{sysconfig.get_python_version()}-dev)"
    return None


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The files' numbers, in this process's control group and in each one above that sets them.

    Version 2 of control groups has one tree, whose controller is unnamed.
    """
    lines = MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []
    groups = {
        name: line.split(":", 2)[2] for line in lines for name in line.split(":")[1].split(",")
    }
    own = Path(groups.get(controller, "").lstrip("/"))
    for group in (own, *own.parents):
        paths = [CGROUPS / controller / group / name for name in files]
        words = [word for path in paths if path.exists() for word in path.read_text().split()]
        if words and words[0].isdigit():  # no limit is `max`, or -1
            yield list(map(int, words))
