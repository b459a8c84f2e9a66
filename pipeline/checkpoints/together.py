"""Long, uneven work on every rank of a process group."""

import contextlib
import time
from collections.abc import Callable, Generator

import torch.distributed as dist

from crossfield.pipeline.errors import UserError
from crossfield.pipeline.ranks import from_all_ranks

SECONDS_BETWEEN_MEETINGS = 30


def together[Result](steps: Generator[Result]) -> list[Result]:
    """Every rank takes its own steps, and all return once the slowest is done.

    They meet between steps, so that none waits long enough for the group's timeout.
    A `UserError` or `OSError` on one rank is raised on all.
    """
    results: list[Result] = []
    with contextlib.closing(steps):
        while True:
            done, failure, meeting = False, None, time.monotonic() + SECONDS_BETWEEN_MEETINGS
            try:
                for result in steps:
                    results.append(result)
                    if time.monotonic() >= meeting:
                        break
                else:
                    done = True
            except (UserError, OSError) as error:
                failure = error
            states = from_all_ranks((done, failure), dist.is_initialized())
            for _, failure in states:
                if failure:
                    raise failure
            if all(done for done, _ in states):
                return results


def on_first_rank(action: Callable[[], object]) -> None:
    """Every rank calls this, and returns once the first has done it."""
    together(action() for _ in range(dist.get_rank() == 0))
