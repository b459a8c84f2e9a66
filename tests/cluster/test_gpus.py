"""What is decided about GPUs before they are used. torch is told that it has some."""

import contextlib
import subprocess
import sys

import pytest
import torch

from crossfield.jobs.training import launcher
from crossfield.jobs.training.resources import gpus_worth_using
from crossfield.pipeline.config.train import TrainSettings
from crossfield.pipeline.embedding import installation
from crossfield.pipeline.errors import UserError
from tests.support import train_small


def pretend(monkeypatch, capabilities, driver_works=True):
    monkeypatch.setattr(installation, "check_packages", lambda cuda=False: None)
    monkeypatch.setattr(launcher, "usable_cpus", lambda: 64)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: driver_works)
    monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: "Card")


@pytest.mark.parametrize(
    ("capabilities", "driver_works", "message"),
    [
        ([(9, 0)], False, "release 580 or later"),
        ([(7, 5)], True, r"GPU 0, the Card \(compute capability 7.5\)"),
        ([(8, 9), (12, 0)], True, r"GPU 1, .* 12.0.*from source"),
    ],
)
def test_an_unusable_gpu_is_refused_before_preparing(
    tmp_path, monkeypatch, capabilities, driver_works, message
):
    pretend(monkeypatch, capabilities, driver_works)
    monkeypatch.setattr(installation, "_has_kernels_for", lambda gpu: False)
    with pytest.raises(UserError, match=message):
        train_small(tmp_path)
    assert not (tmp_path / "datasets").exists()


def test_a_build_from_source_may_serve_another_gpu(monkeypatch):
    pretend(monkeypatch, [(8, 0), (10, 3), (12, 0)])
    tried = []
    monkeypatch.setattr(installation, "_has_kernels_for", lambda gpu: not tried.append(gpu))
    installation.check_gpus()
    assert tried == [2]


def test_a_library_that_links_to_the_driver_loads_without_one(tmp_path):
    """Its link to the driver is like that of FBGEMM's CUDA build, under another name."""
    name = "libnvidia-absent.so.1"

    def build(source, *options):
        command = ["g++", "-xc", "-", "-xnone", "-shared", "-fPIC", *options]
        subprocess.run(command, input=source, text=True, cwd=tmp_path, check=True)

    build("int nvmlInit_v2() { return 0; }", f"-Wl,-soname,{name}", "-o", "driver.so")
    build("int nvmlInit_v2(); int start() { return nvmlInit_v2(); }", "driver.so", "-o", "user.so")
    code = f"""
import ctypes
from crossfield.pipeline.embedding import installation
installation.NVML = {name!r}
installation._load_nvml_or_stand_in()
print(ctypes.CDLL({str(tmp_path / "user.so")!r}).start())
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "9\n"


@pytest.mark.parametrize(
    ("overrides", "workers"),
    [
        ([], 1),
        (["train.batch_size=8192"], 2),
        (["train.batch_size=65536"], 8),
        (["train.workers=4"], 4),
    ],
)
def test_a_job_takes_the_gpus_that_its_batch_keeps_busy(tmp_path, monkeypatch, overrides, workers):
    pretend(monkeypatch, [(9, 0)] * 8)

    @contextlib.contextmanager
    def starter(settings, resources, here):
        yield lambda *_: {"workers": resources.workers, "resumed_from_step": 0, "notes": []}

    monkeypatch.setattr(launcher, "_starter", starter)
    assert train_small(tmp_path, *overrides)["workers"] == workers


def test_large_tables_get_more_gpus_than_the_batch_would():
    assert gpus_worth_using(TrainSettings(batch_size=1024), table_bytes=30 << 30) == 4
