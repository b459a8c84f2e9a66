"""Takes up a new export or side file while the old one goes on answering."""

import contextlib
import gc
import sys
import threading

from crossfield.jobs.server import metrics
from crossfield.jobs.server.options import Options
from crossfield.jobs.server.served import Served, references
from crossfield.pipeline.data.raw.stamps import Stamp
from crossfield.pipeline.serving.layout import RECORD_FILE
from crossfield.pipeline.storage import Location

LOCAL_PAUSE, REMOTE_PAUSE = 0.5, 10  # seconds between looks


class Watcher:
    """`served` is always whole and warm. Its thread also publishes the counts of unseen values."""

    def __init__(self, options: Options) -> None:
        self._options, self._stopped = options, threading.Event()
        records = self._records()
        self.served = Served(options)
        self._tried: object = (records, self._side_files())
        self._refused = False
        self._thread = threading.Thread(target=self._watch, name="watcher", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stopped.set()
        self._thread.join()

    def publish_counts(self, served: Served) -> None:
        for name, model in served.models.items():
            metrics.scored(name, model.unseen.take())

    def _watch(self) -> None:
        local = all(Location.of(path).is_local for path in references(self._options))
        before, retired = self._tried, None
        while not self._stopped.wait(LOCAL_PAUSE if local else REMOTE_PAUSE):
            self.publish_counts(self.served)
            if retired:
                self.publish_counts(retired)
                retired = None
                gc.collect()
            # A folder may be half replaced, or its storage out of reach.
            with contextlib.suppress(OSError):
                state = self._state()
                if state == before != self._tried:  # what is being written must settle first
                    retired = self._swap(state)
                before = state

    def _swap(self, state: tuple[object, ...]) -> Served | None:
        """Gives the one that was replaced."""
        old, files = self.served, self._all_files()
        try:
            self.served = Served(self._options)
        except Exception as error:
            metrics.loaded("refused")
            print(f"Refused a new model, and kept {_name(old)}. {error}", file=sys.stderr)
            self._tried, self._refused = (*state[:2], files), True
            return None
        metrics.loaded("swapped")
        print(f"Now serving {_name(self.served)}.", file=sys.stderr)
        self._tried, self._refused = state[:2], False
        return old

    def _state(self) -> tuple[object, ...]:
        """After a refusal, a change to any file may be the repair."""
        state = self._records(), self._side_files()
        return (*state, self._all_files()) if self._refused else state

    def _records(self) -> list[Stamp]:
        return [Stamp.of(Location.of(path) / RECORD_FILE) for path in references(self._options)]

    def _side_files(self) -> list[Stamp]:
        paths = (path for model in self.served.models.values() for path in model.fresher_files)
        return [Stamp.of(Location.of(path)) for path in paths]

    def _all_files(self) -> list[tuple[str, int, int]]:
        folders = map(Location.of, references(self._options))
        entries = (info for folder in folders for _, info in folder.entries(recursive=True))
        return [(info.path, info.size, info.mtime_ns) for info in entries if info.is_file]


def _name(served: Served) -> str:
    names = ("{name} ({version})".format_map(m.description) for m in served.models.values())
    return " with ".join(names)
