"""Scores raw files of any size, in order: on this process's threads, or on Ray."""

import contextlib
import time
import uuid
from collections.abc import Generator, Iterator, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import polars as pl
import pyarrow.parquet as pq

from crossfield.jobs.parallel import MOST_THREADS, chore_map, map_on_threads
from crossfield.jobs.ray.cluster import require_visible
from crossfield.jobs.ray.session import cluster_address
from crossfield.pipeline.config.schema import Schema
from crossfield.pipeline.config.settings import RaySettings
from crossfield.pipeline.data.encoder import Encoder
from crossfield.pipeline.data.raw.files import find_files
from crossfield.pipeline.data.raw.pieces import Piece, plan_pieces
from crossfield.pipeline.data.raw.reader import read_piece
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.events import Listener, Working, ignore
from crossfield.pipeline.machine import usable_cpus
from crossfield.pipeline.runs import Run
from crossfield.pipeline.serving.file_form import with_file_form
from crossfield.pipeline.serving.layout import Export, score_names
from crossfield.pipeline.serving.scores_file import check_destination, write_scores
from crossfield.pipeline.serving.unseen import UnseenCounts
from crossfield.pipeline.storage import Location

if TYPE_CHECKING:
    from crossfield.pipeline.serving.scorer import Scorer

PIECE_BYTES = 16 << 20
CHORE_ROWS = 32_768  # that one thread scores at a time
RAY_BYTES = 2 << 30  # an input that repays Ray's start, given more CPUs than threads can use
Scored = tuple[pl.DataFrame, UnseenCounts]


def predict(
    source: Run | Export,
    path: str,
    out: Location,
    keep: Sequence[str] = (),
    on_ray: bool | None = None,
    overrides: Sequence[str] = (),
    listener: Listener = ignore,
) -> dict[str, Any]:
    started, files, keep = time.perf_counter(), find_files(path), list(dict.fromkeys(keep))
    replaced, encoder = out.exists(), Encoder.open(source.encoding)
    check_destination(out, files, keep, list(score_names(encoder.encoding).values()))
    schema = with_file_form(encoder.schema, overrides)
    pieces = plan_pieces(files, schema, PIECE_BYTES, need_label=False, keep=keep)
    on_ray = _ray_pays(pieces) if on_ray is None else on_ray
    if on_ray:
        parts = _on_ray(source, schema, pieces, out)
    else:
        parts = _on_threads(source, schema, pieces, encoder)
    total = UnseenCounts()

    def frames() -> Iterator[pl.DataFrame]:
        listener(Working("Scoring"))
        for frame, counts in parts:
            total.add(counts)
            listener(Working("Scoring", total.rows))
            yield frame
        if not total.rows:
            raise UserError(f"{path} has no rows.")

    with contextlib.closing(parts):
        write_scores(out, frames())
    seconds = time.perf_counter() - started
    return {
        "out": out.uri,
        "replaced": replaced,
        "rows": total.rows,
        "unseen_rate": total.rate(),
        "unseen_by_field": total.rates(),
        "on_ray": on_ray,
        "seconds": seconds,
        "rows_per_s": total.rows / seconds,
    }


def _ray_pays(pieces: list[Piece]) -> bool:
    more_cpus = bool(cluster_address(RaySettings())) or usable_cpus() > MOST_THREADS
    return more_cpus and len(pieces) > 1 and sum(piece.size for piece in pieces) >= RAY_BYTES


def _score(scorer: Scorer, frame: pl.DataFrame) -> Scored:
    encoded = scorer.encoder.encode(frame)
    kept = [column for column in frame if column.name.startswith("keep/")]
    columns = {column.name.removeprefix("keep/"): column for column in kept}
    names = score_names(scorer.encoder.encoding).values()
    scores = dict(zip(names, scorer.score_encoded(encoded).values(), strict=True))
    return pl.DataFrame(columns | scores), UnseenCounts.of(encoded, scorer.encoder.encoding)


def _on_threads(
    source: Run | Export, schema: Schema, pieces: list[Piece], encoder: Encoder
) -> Generator[Scored]:
    """This thread reads, and the others encode and score, each on one core."""
    import torch

    from crossfield.pipeline.serving.scorer import Scorer

    frames = (frame for piece in pieces for frame in read_piece(piece, schema))
    slices = (part for frame in frames for part in frame.iter_slices(CHORE_ROWS))
    scorer, threads = Scorer(source, encoder), torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield from map_on_threads(partial(_score, scorer), slices)
    finally:
        torch.set_num_threads(threads)


def _on_ray(
    source: Run | Export, schema: Schema, pieces: list[Piece], out: Location
) -> Generator[Scored]:
    """Workers leave their scores beside `out`, since a compressed piece may be of any size."""

    scratch = out.parent / f".{out.name}.{uuid.uuid4().hex}.parts"
    try:
        with chore_map(RaySettings(), large=True) as map_chores:
            require_visible([source.folder, *(piece.file for piece in pieces[:1])])
            for parts in map_chores(partial(_score_piece, source, schema, scratch), pieces):
                for file, counts in parts:
                    if not file.exists():
                        raise UserError(f"{out} must be on storage that every node shares.")
                    yield pl.read_parquet(file.read_bytes()), counts
                    file.delete()
    finally:
        scratch.delete()


def _score_piece(
    source: Run | Export, schema: Schema, scratch: Location, piece: Piece
) -> list[tuple[Location, UnseenCounts]]:
    scorer, parts = _worker_scorer(source), []
    for frame in read_piece(piece, schema):
        scored, counts = _score(scorer, frame)
        file = scratch / f"{uuid.uuid4().hex}.parquet"
        with file.open_write() as stream:
            pq.write_table(scored.to_arrow(), stream)
        parts.append((file, counts))
    return parts


@cache
def _worker_scorer(source: Run | Export) -> Scorer:
    from crossfield.pipeline.serving.scorer import Scorer

    return Scorer(source)
