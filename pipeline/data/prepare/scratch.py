"""The working files of a preparation, from which it continues after a stop.

A chore's output depends on its input alone, and each file appears whole or not at all. So a chore
may run twice, or in two preparations at once.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import pyarrow as pa

from crossfield.pipeline.events import Listener, Working
from crossfield.pipeline.parallel import MapChores
from crossfield.pipeline.storage import Location


@dataclass(frozen=True)
class Steps:
    """Runs chores, but for those that an earlier attempt finished."""

    scratch: Location
    map_chores: MapChores
    listener: Listener

    def folder(self, what: str) -> Location:
        """For a step's working files."""
        return self.scratch / what.lower().replace(" ", "-")

    def run[Item](
        self,
        what: str,
        chore: Callable[[int, Item], Any],
        items: Sequence[Item],
        sizes: Sequence[int] | None = None,
        unit: str = "parts",
    ) -> list[Any]:
        """The results, which must be plain JSON, of `chore(index, item)` for each item."""
        if not items:
            return []
        sizes = sizes or [1] * len(items)
        once = _Once(self.folder(what), chore)
        results, done, total = [], 0, sum(sizes)
        self.listener(Working(what, done, total, unit))
        for result, size in zip(self.map_chores(once, enumerate(items)), sizes, strict=True):
            results.append(result)
            done += size
            self.listener(Working(what, done, total, unit))
        return results


@dataclass(frozen=True)
class _Once:
    folder: Location
    chore: Callable[[int, Any], Any]

    def __call__(self, numbered: tuple[int, Any]) -> Any:
        record = self.folder / f"{numbered[0]}.json"
        if record.exists():
            return json.loads(record.read_bytes())
        result = self.chore(*numbered)
        record.write_bytes(json.dumps(result).encode())
        return result


def write_batches(file: Location, batches: Iterable[dict[str, pa.Array]]) -> None:
    """As an Arrow IPC file, whose batches can be read one by one."""
    records = (pa.RecordBatch.from_arrays([*b.values()], [*b]) for b in batches)
    first = next(records)
    with file.writing() as stream, pa.ipc.new_file(stream, first.schema) as writer:
        for record in chain([first], records):
            writer.write_batch(record)


def read_batch(file: Location, index: int = 0) -> dict[str, pa.Array]:
    """A local file is mapped, not copied. That is safe, since none is ever changed in place."""
    with pa.memory_map(file.uri) if file.is_local else file.open_read() as stream:
        batch = pa.ipc.open_file(stream).get_batch(index)
    return dict(zip(batch.schema.names, batch.columns, strict=True))
