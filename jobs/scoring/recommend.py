"""Top-N recommendations, as a table or into a file."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from crossfield.pipeline.events import Listener, Working, ignore
from crossfield.pipeline.serving.scores_file import check_destination, write_scores
from crossfield.pipeline.storage import Location


def write_recommendations(
    tiles: Iterator[pl.DataFrame],
    columns: Sequence[str],
    total: int,
    out: Location,
    listener: Listener = ignore,
) -> dict[str, Any]:
    """For `total` users, of whom one tile is in memory at a time."""
    started = time.perf_counter()
    check_destination(out, [], columns[:-1])
    result: dict[str, Any] = {"out": out.uri, "replaced": out.exists(), "users": 0, "rows": 0}

    def frames() -> Iterator[pl.DataFrame]:
        for frame in tiles:
            result["users"] += int((frame["rank"] == 1).sum())
            result["rows"] += len(frame)
            listener(Working("Recommending", result["users"], total, "users"))
            yield frame
        listener(Working("Recommending", total, total, "users"))

    write_scores(out, frames())
    return result | {"seconds": time.perf_counter() - started}
