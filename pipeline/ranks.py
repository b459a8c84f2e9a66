"""Sharing small Python values between the workers of a process group."""

import torch.distributed as dist


def from_all_ranks[Value](value: Value, distributed: bool = True) -> list[Value]:
    """Every rank calls this, and gets every rank's value. Not `distributed`, it needs no group."""
    values = [value] * (dist.get_world_size() if distributed else 1)
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values
