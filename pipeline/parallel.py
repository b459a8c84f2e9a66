"""How the pipeline hands out work without knowing where it runs.

A chore is one call of a mapped function, on a thread or in a process of Ray.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from itertools import islice, repeat
from typing import Any, Protocol

CHORES_A_CPU = 4  # under way or waiting to be taken, so that one slow chore idles no CPU

this_thread = threading.local()  # `abandoned`: an event, set when no more results are wanted


class MapChores(Protocol):
    """Like the built-in `map`. The function, items and results may cross processes."""

    def __call__[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item], /
    ) -> Iterator[Result]: ...


def stop_if_abandoned() -> None:
    """For a long chore to call now and then, since a thread cannot be stopped from outside."""
    if hasattr(this_thread, "abandoned") and this_thread.abandoned.is_set():
        raise CancelledError


def drawn_ahead[Item](items: Iterator[Item], count: int) -> Iterator[Item]:
    """The same items, with `count` drawn at any time. It is for items that start work."""
    waiting: deque[Item] = deque()
    while True:
        waiting.extend(islice(items, count - len(waiting)))
        if not waiting:
            return
        yield waiting.popleft()


def in_background[Item](items: Iterator[Item], ahead: int) -> Iterator[Item]:
    """The same items, made on a thread of their own, up to `ahead` before they are asked for."""
    pool, end = ThreadPoolExecutor(1, "ahead"), object()
    started = (pool.submit(next, items, end) for _ in repeat(None))
    try:
        for future in drawn_ahead(started, ahead + 1):
            item: Any = future.result()
            if item is end:
                return
            yield item
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
