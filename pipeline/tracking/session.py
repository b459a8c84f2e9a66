"""Starts, instructs and ends the process that sends journals to MLflow."""

import contextlib
import json
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import asdict
from typing import Any

from crossfield.pipeline.config.settings import Settings
from crossfield.pipeline.package import PACKAGE
from crossfield.pipeline.storage import Location
from crossfield.pipeline.tracking.store import Store

SERVER_PATIENCE = 8  # seconds that the end of a run waits for a server
LOCAL_PATIENCE = 120  # for this machine's own work, which is only slow when the machine is busy


class Session:
    """With tracking off, it does nothing."""

    def follow(self, folder: Location) -> None:
        """Send this folder's journal as it grows."""

    def finish(self, folder: Location) -> str | None:
        """Wait, for a bounded time, until all of it is sent. Gives the MLflow run's id."""
        return None


_current: ContextVar[tuple[Store, Session] | None] = ContextVar("session", default=None)


@contextlib.contextmanager
def tracking_session(settings: Settings) -> Iterator[Session]:
    """Enter this early, to load MLflow meanwhile. Inner blocks share the outer one's process."""
    store, current = Store.of(settings.tracking, settings.workdir), _current.get()
    if not settings.tracking.enabled:
        yield Session()
    elif current and current[0] == store:
        yield current[1]
    else:
        with contextlib.closing(_SendingSession(store)) as session, _current.set((store, session)):
            yield session


def sent_by_another(settings: Settings) -> contextlib.AbstractContextManager[object]:
    """In this block runs only write their journals, since another process follows them."""
    return _current.set((Store.of(settings.tracking, settings.workdir), Session()))


class _SendingSession(Session):
    def __init__(self, store: Store) -> None:
        self._store = store
        self._news = threading.Condition()
        self._loaded = self._exited = self._unresponsive = False
        self._runs: dict[str, dict[str, Any]] = {}  # by folder: run_id, finished, error
        roots = [str(PACKAGE.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
        self._process = subprocess.Popen(
            # -P keeps the user's folder off the path.
            [sys.executable, "-P", "-m", "crossfield.pipeline.tracking.sender"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(roots), "OMP_NUM_THREADS": "1"},
            bufsize=0,
            process_group=0,  # Ctrl-C is for the job, which then has the run marked as stopped
        )
        self._tell(asdict(store))  # through the pipe, since any user can read arguments
        self._reader = threading.Thread(target=self._listen, daemon=True)
        self._reader.start()

    def follow(self, folder: Location) -> None:
        self._tell({"folder": folder.uri, "finish": False})

    def finish(self, folder: Location) -> str | None:
        patience = LOCAL_PATIENCE if self._store.file else SERVER_PATIENCE
        with self._news:
            run = self._runs.setdefault(folder.uri, {})
            run.update(finished=False, error=None)
        self._tell({"folder": folder.uri, "finish": True})
        with self._news:
            self._news.wait_for(lambda: self._loaded or self._exited, LOCAL_PATIENCE)
            self._news.wait_for(
                lambda: run["finished"] or self._exited, 0 if self._unresponsive else patience
            )
            self._unresponsive = not run["finished"]  # later runs of this job need not wait
        if run["error"] or not run["finished"]:
            logging.getLogger("crossfield").warning(
                f"MLflow at {self._store} did not get all of this run "
                f"({run['error'] or 'no answer in time'}). To send it: crossfield sync {folder}"
            )
        return run.get("run_id")

    def close(self) -> None:
        with self._process:
            self._process.kill()
            self._reader.join()

    def _tell(self, message: dict[str, Any]) -> None:
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(message).encode() + b"\n")

    def _listen(self) -> None:
        assert self._process.stdout
        for line in self._process.stdout:
            if line.endswith(b"\n"):
                self._hear(json.loads(line))
        with self._news:
            self._exited = True
            self._news.notify_all()

    def _hear(self, message: dict[str, Any]) -> None:
        with self._news:
            self._loaded = True  # which is all that the first, empty, message says
            if message:
                self._runs.setdefault(message["folder"], {}).update(message)
                self._unresponsive &= not message["finished"] or bool(message["error"])
            self._news.notify_all()
