"""The process that follows journals and calls MLflow, so that a job never has to.

Its input is JSON lines: the store, then folders to follow or finish. Its input closes however
the job dies; it then marks the open runs as killed, and ends.
"""

import contextlib
import gc
import json
import os
import queue
import signal
import sys
import threading
import time
from typing import Any

SECONDS_BETWEEN_ROUNDS = 2
SECONDS_AFTER_DEATH = 20  # the longest that it outlives its job
NICENESS = 5
UNUSED_BY_CLIENT = ("pandas", "polars", "scipy")  # MLflow imports them if it can

Inbox = queue.Queue[dict[str, Any]]


def main() -> None:
    inbox: Inbox = queue.Queue()
    threading.Thread(target=_read_until_closed, args=(inbox,), daemon=True).start()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # `ray job stop` signals every child of a job
    os.nice(NICENESS)
    replies, sys.stdout = sys.stdout, sys.stderr
    sys.modules.update(dict.fromkeys(UNUSED_BY_CLIENT))  # type: ignore[arg-type]
    gc.disable()  # imports make many objects and little garbage

    from crossfield.pipeline.storage import Location
    from crossfield.pipeline.tracking.store import Store, prepare_client

    store = Store(**inbox.get())
    prepare_client()
    from crossfield.pipeline.tracking.abandoned import end_abandoned
    from crossfield.pipeline.tracking.publisher import Publisher, describe_failure

    if store.file:
        try:
            store.client  # noqa: B018  (creates the database while the job is still starting)
        except Exception as error:  # met again, and reported, with the first journal
            print(error)
    gc.freeze()
    gc.enable()

    def reply(**message: Any) -> None:
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps(message), file=replies, flush=True)

    reply()

    followed: dict[str, Publisher] = {}
    tidied = False
    while True:
        requests = _requests(inbox)
        job_died = {} in requests
        finishing = []
        for request in filter(None, requests):
            folder = request["folder"]
            followed.setdefault(folder, Publisher(store, Location(folder)))
            if request["finish"]:
                finishing.append(folder)
        for folder, publisher in list(followed.items()):
            failure, finished = None, folder in finishing
            try:
                publisher.send(ended=job_died)
            except Exception as error:  # the next round tries again
                failure = describe_failure(error)
            if publisher.run_id and not (tidied or failure or job_died):
                tidied = True
                with contextlib.suppress(Exception):  # the next job tries again
                    end_abandoned(store, Location(folder).parent.parent, [publisher.experiment_id])
            reply(folder=folder, finished=finished, error=failure, run_id=publisher.run_id)
            if finished:
                del followed[folder]
        if job_died:
            os._exit(0)


def _read_until_closed(inbox: Inbox) -> None:
    """An empty message marks the end."""
    has_runs = False
    try:
        for line in open(0, closefd=False):  # noqa: SIM115  (sys.stdin's lock would block a crash)
            inbox.put(message := json.loads(line))
            has_runs |= "folder" in message
    finally:
        if has_runs:
            inbox.put({})
            time.sleep(SECONDS_AFTER_DEATH)
        os._exit(0)


def _requests(inbox: Inbox) -> list[dict[str, Any]]:
    try:
        first = inbox.get(timeout=SECONDS_BETWEEN_ROUNDS)
    except queue.Empty:
        return []
    return [first, *(inbox.get() for _ in range(inbox.qsize()))]


if __name__ == "__main__":
    main()
