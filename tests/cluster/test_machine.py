"""A container's limits, as files of both versions of control groups."""

import os

import psutil
import pytest

from crossfield.pipeline import machine

V1 = "4:memory:/pod\n1:cpu,cpuacct:/pod\n0::/"


@pytest.mark.parametrize(
    ("membership", "files", "cpus", "memory"),
    [
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 64, None),
        ("0::/", {"cpu.max": "250000 100000", "memory.max": "1000"}, 3, 1000),
        ("0::/", {"cpu.max": "10000 100000"}, 1, None),
        ("0::/a/b", {"a/b/cpu.max": "8 1", "a/cpu.max": "4 1", "a/memory.max": "9"}, 4, 9),
        (V1, {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64, None),
        (V1, {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2, None),
        (V1, {"memory/pod/memory.limit_in_bytes": "1000"}, 64, 1000),
        (V1, {"memory/memory.limit_in_bytes": "9223372036854771712"}, 64, None),
    ],
)
def test_the_tightest_limit_counts(tmp_path, monkeypatch, membership, files, cpus, memory):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    assert machine.usable_cpus() == cpus
    assert machine.usable_memory() == (memory or psutil.virtual_memory().total)
