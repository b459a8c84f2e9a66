"""Checks that TorchRec and FBGEMM are there, and built for this torch and device."""

import importlib
from importlib import metadata

from pipeline.errors import UserError

TORCH, FBGEMM = "2.13", "1.8.0"  # each FBGEMM release links to one release of torch


def installed(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def check_packages(cuda: bool = False) -> None:
    """From the packages' records alone, which takes milliseconds."""
    torch = installed("torch") or "nothing"
    builds = {name: installed(name) for name in ("fbgemm-gpu", "fbgemm-gpu-cpu")}
    found = {name: version for name, version in builds.items() if version}
    if not torch.startswith(f"{TORCH}."):
        raise UserError(
            f"FBGEMM {FBGEMM} needs torch {TORCH}, not {torch}. Run: pip install 'torch=={TORCH}.*'"
        )
    wanted = (
        ["fbgemm-gpu"] if cuda else ["fbgemm-gpu-cpu"] if "+cpu" in torch else list(builds)[::-1]
    )
    if not any(found.keys() == {name} and found[name].startswith(FBGEMM) for name in wanted):
        have = " and ".join(f"{name} {version}" for name, version in found.items()) or "no FBGEMM"
        raise UserError(f"Found {have}, with torch {torch}. {_reinstall(wanted[0])}")
    if not (installed("torchrec") or "").startswith(FBGEMM):
        raise UserError(
            f"TorchRec {FBGEMM} is missing. Run: pip install --no-deps torchrec=={FBGEMM}"
        )


def load_kernels(cuda: bool) -> None:
    check_packages(cuda)
    try:
        importlib.import_module("torchrec.distributed")
    except (ImportError, OSError, AttributeError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0]
        fix = _reinstall("fbgemm-gpu" if cuda else "fbgemm-gpu-cpu")
        raise UserError(f"TorchRec and FBGEMM failed to load ({cause}). {fix}") from error


def _reinstall(build: str) -> str:
    return f"Run: pip uninstall -y fbgemm-gpu fbgemm-gpu-cpu && pip install {build}=={FBGEMM}"
