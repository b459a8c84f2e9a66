"""The process that follows journals and calls MLflow, so that a job never has to.

Its input is JSON lines: the store, then folders to follow or finish. It ends with its input,
which closes however the job dies.
"""

import gc
import json
import os
import queue
import signal
import sys
import threading
from typing import Any

SECONDS_BETWEEN_ROUNDS = 2
NICENESS = 5
UNUSED_BY_CLIENT = ("pandas", "polars", "scipy")  # MLflow imports them if it can


def main() -> None:
    inbox: queue.Queue[dict[str, Any]] = queue.Queue()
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
    from crossfield.pipeline.tracking.publisher import Publisher, describe_failure

    if store.file:
        try:
            store.client  # noqa: B018  (creates the database while the job is still starting)
        except Exception as error:  # met again, and reported, with the first journal
            print(error)
    gc.freeze()
    gc.enable()
    print("{}", file=replies, flush=True)

    followed: dict[str, Publisher] = {}
    while True:
        finishing = []
        for request in _requests(inbox):
            folder = request["folder"]
            followed.setdefault(folder, Publisher(store, Location(folder)))
            if request["finish"]:
                finishing.append(folder)
        for folder, publisher in list(followed.items()):
            reply = {"folder": folder, "finished": folder in finishing, "error": None}
            try:
                publisher.send()
            except Exception as error:  # the next round tries again
                reply["error"] = describe_failure(error)
            print(json.dumps(reply | {"run_id": publisher.run_id}), file=replies, flush=True)
            if reply["finished"]:
                del followed[folder]


def _read_until_closed(inbox: queue.Queue[dict[str, Any]]) -> None:
    try:
        for line in open(0, closefd=False):  # noqa: SIM115  (sys.stdin's lock would block a crash)
            inbox.put(json.loads(line))
    finally:
        os._exit(0)


def _requests(inbox: queue.Queue[dict[str, Any]]) -> list[dict[str, Any]]:
    try:
        first = inbox.get(timeout=SECONDS_BETWEEN_ROUNDS)
    except queue.Empty:
        return []
    return [first, *(inbox.get() for _ in range(inbox.qsize()))]


if __name__ == "__main__":
    main()
