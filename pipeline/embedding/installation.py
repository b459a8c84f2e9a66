"""Checks that TorchRec and FBGEMM are there, and built for this torch and device."""

import ctypes
import importlib
import platform
import shutil
import subprocess
import tempfile
import warnings
from functools import cache
from importlib import metadata

from packaging.requirements import Requirement

from crossfield.pipeline.errors import UserError

CUDA_BUILD, CPU_BUILD = "fbgemm-gpu", "fbgemm-gpu-cpu"
CAPABILITIES = (8, 9, 10)  # PyPI's CUDA build has kernels for sm_80, sm_90a and sm_100f
X86_FLAGS = 64  # the first of the 85 in `cpuinfo_isa`, which hold all those of AVX
# The driver's library that the CUDA build links to, and all that it calls there.
NVML = "libnvidia-ml.so.1"
NVML_CALLS = (
    "Init_v2", "DeviceGetCount_v2", "DeviceGetHandleByIndex_v2", "DeviceGetPciInfo_v3",
    "DeviceGetNvLinkState", "DeviceGetNvLinkRemotePciInfo_v2",
)  # fmt: skip


def installed(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def check_packages(cuda: bool = False) -> None:
    """From the packages' records alone, which takes milliseconds."""
    torch = installed("torch") or "nothing"
    if not _fits("torch"):  # each FBGEMM release links to one release of torch
        raise UserError(f"FBGEMM cannot use torch {torch}. Run: pip install {_pin('torch')}")
    found = {name: version for name in (CPU_BUILD, CUDA_BUILD) if (version := installed(name))}
    wanted = [CUDA_BUILD] if cuda else [CPU_BUILD] if "+cpu" in torch else [CPU_BUILD, CUDA_BUILD]
    if not any(found.keys() == {name} and _fits(name) for name in wanted):
        have = " and ".join(f"{name} {version}" for name, version in found.items()) or "no FBGEMM"
        raise UserError(f"Found {have}, with torch {torch}. {_reinstall(wanted[0])}")
    if not _fits("torchrec"):
        raise UserError(
            f"TorchRec is missing, or of another release. "
            f"Run: pip install --no-deps {_pin('torchrec')}"
        )


def check_gpus() -> None:
    """torch also counts the GPUs that it, or FBGEMM, cannot use."""
    import torch

    check_packages(cuda=True)
    with warnings.catch_warnings(action="ignore"):
        if not torch.cuda.is_available():
            raise UserError(
                f"CUDA {torch.version.cuda} does not start on this machine's NVIDIA driver. "
                "Install release 580 or later of the driver, or set train.device=cpu."
            )
        for index in range(torch.cuda.device_count()):
            major, minor = torch.cuda.get_device_capability(index)
            if major not in CAPABILITIES and not _has_kernels_for(index):
                raise UserError(
                    f"FBGEMM has no kernels for GPU {index}, the "
                    f"{torch.cuda.get_device_name(index)} (compute capability {major}.{minor}). "
                    "Use one of 8.x, 9.0 or 10.x, such as an A100, L4, H100 or B200, and hide "
                    "others with CUDA_VISIBLE_DEVICES. Or build FBGEMM from source for this one, "
                    "or set train.device=cpu."
                )


def load_kernels(cuda: bool) -> None:
    check_packages(cuda)
    if not cuda and installed(CUDA_BUILD):
        _load_nvml_or_stand_in()
    try:
        importlib.import_module("torchrec.distributed")
    except (ImportError, OSError, AttributeError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0]
        fix = _reinstall(CUDA_BUILD if cuda else CPU_BUILD)
        raise UserError(f"TorchRec and FBGEMM failed to load ({cause}). {fix}") from error


def show_the_processor_to_fbgemm() -> None:
    """PyPI's torch has two copies of the processor's features, and fills only one.

    FBGEMM's update reads the other, finds no AVX2, and takes scalar kernels at 4 times the cost.
    """
    import torch

    if platform.machine() != "x86_64":
        return
    filled, read = (
        ctypes.CDLL(f"{torch.__path__[0]}/lib/lib{name}.so") for name in ("torch", "c10")
    )
    if hasattr(read, "cpuinfo_isa") and filled.cpuinfo_initialize():
        flags = ctypes.c_ubyte * X86_FLAGS
        flags.in_dll(read, "cpuinfo_isa")[:] = [*flags.in_dll(filled, "cpuinfo_isa")]


def _has_kernels_for(gpu: int) -> bool:
    """A build from source may have."""
    import torch

    load_kernels(cuda=True)
    try:
        torch.ops.fbgemm.asynchronous_complete_cumsum(torch.arange(2, device=f"cuda:{gpu}")).cpu()
    except RuntimeError:
        return False
    return True


def _load_nvml_or_stand_in() -> None:
    """Lets the CUDA build plan, and train on CPUs, where there is no driver."""
    try:
        ctypes.CDLL(NVML)
    except OSError:
        if not shutil.which("g++"):
            return  # the import then fails, and names the CPU build
        source = "".join(f"int nvml{call}() {{ return 9; }}" for call in NVML_CALLS)  # no driver
        with tempfile.TemporaryDirectory() as folder:
            command = ["g++", "-xc", "-", "-shared", f"-Wl,-soname,{NVML}", "-o", NVML]
            subprocess.run(command, input=source, text=True, cwd=folder, check=True)
            ctypes.CDLL(f"{folder}/{NVML}")


@cache
def _declared() -> dict[str, Requirement]:
    """What pyproject.toml asks for."""
    return {wish.name: wish for wish in map(Requirement, metadata.requires("crossfield") or ())}


def _fits(package: str) -> bool:
    version = installed(package)
    return version is not None and version in _declared()[package].specifier


def _pin(package: str) -> str:
    return f"'{package}{_declared()[package].specifier}'"


def _reinstall(build: str) -> str:
    return f"Run: pip uninstall -y {CUDA_BUILD} {CPU_BUILD} && pip install {_pin(build)}"
