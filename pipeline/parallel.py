"""How the pipeline hands out work without knowing where it runs."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from typing import Protocol

this_thread = threading.local()  # `abandoned`: an event, set when no more results are wanted


class MapTasks(Protocol):
    """Like the built-in `map`. The function, items and results may cross processes."""

    def __call__[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item], /
    ) -> Iterator[Result]: ...


def stop_if_abandoned() -> None:
    """For a long task to call now and then, since a thread cannot be stopped from outside."""
    if hasattr(this_thread, "abandoned") and this_thread.abandoned.is_set():
        raise CancelledError
