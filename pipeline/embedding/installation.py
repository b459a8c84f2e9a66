"""Checks that TorchRec and FBGEMM are there, and built for this torch and device."""

import importlib
from functools import cache
from importlib import metadata

from packaging.requirements import Requirement

from crossfield.pipeline.errors import UserError

CUDA_BUILD, CPU_BUILD = "fbgemm-gpu", "fbgemm-gpu-cpu"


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


def load_kernels(cuda: bool) -> None:
    check_packages(cuda)
    try:
        importlib.import_module("torchrec.distributed")
    except (ImportError, OSError, AttributeError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0]
        fix = _reinstall(CUDA_BUILD if cuda else CPU_BUILD)
        raise UserError(f"TorchRec and FBGEMM failed to load ({cause}). {fix}") from error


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
