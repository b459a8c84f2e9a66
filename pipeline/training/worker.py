"""One training process: its place in the group, its device, and what that hardware can do."""

import contextlib
import ctypes
import os
import platform
import sys
from collections.abc import Iterator
from dataclasses import dataclass

import psutil
import torch
import torch.distributed as dist

from crossfield.pipeline.errors import UserError
from crossfield.pipeline.ranks import from_all_ranks


def backend_for(device: str) -> str:
    """Metrics and checkpoints exchange CPU tensors, so gloo is there on GPUs too."""
    return "cpu:gloo,cuda:nccl" if device == "cuda" else "gloo"


@dataclass(frozen=True)
class Worker:
    rank: int
    count: int
    device: torch.device

    @classmethod
    def of_group(cls, device: torch.device, threads: int | None) -> Worker:
        """This process, in a group that is already made."""
        if device.type == "cuda":
            torch.cuda.set_device(device)
        if threads:
            torch.set_num_threads(threads)
        _keep_freed_memory()
        return cls(dist.get_rank(), dist.get_world_size(), device)

    def uses_bf16(self, precision: str) -> bool:
        if self.device.type == "cuda":
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            abilities = torch.cpu.get_capabilities()
            native = any(abilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
        everywhere = all(from_all_ranks(native))
        if precision == "bf16" and not everywhere:
            raise UserError(
                f"train.precision=bf16: this {self.device.type} has no bf16 instructions, and "
                "emulating them is slower than fp32. Use train.precision=auto."
            )
        return everywhere and precision != "fp32"

    def memory_gb(self) -> float:
        if self.device.type == "cuda":
            return torch.cuda.max_memory_allocated(self.device) / (1 << 30)
        return psutil.Process().memory_info().rss / (1 << 30)


@contextlib.contextmanager
def lone_process_group(device: str) -> Iterator[None]:
    """A group of this process alone, so that one worker takes the same path as many."""
    if platform.system() == "Linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    excepthook = sys.excepthook  # torch replaces it, to put the rank before every line
    dist.init_process_group(backend_for(device), store=dist.HashStore(), rank=0, world_size=1)
    sys.excepthook = excepthook
    try:
        yield
    finally:
        dist.destroy_process_group()


def _keep_freed_memory() -> None:
    """Else glibc hands each large tensor back, and every step faults its pages in anew."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 1 << 30)
        libc.mallopt(mmap_max, 0)
