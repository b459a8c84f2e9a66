"""What `import crossfield` offers. Each function imports what it needs, for a quick start.

A `Report` is the dict that the command gives with `--json`, and prints as the command does.
"""

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    import polars as pl
    import pyarrow as pa

    from crossfield.jobs.notebook.objects import Config
    from crossfield.jobs.notebook.report import Report
    from crossfield.pipeline.config.load import Override
    from crossfield.pipeline.serving.recommend import Recommender
    from crossfield.pipeline.serving.scorer import Scorer

type PathLike = str | os.PathLike[str]
type Table = pd.DataFrame | pl.DataFrame | pa.Table


class Predictor:
    """A trained model with its encoding, from `load`."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer

    def predict(self, table: Table | list[Mapping[str, Any]]) -> np.ndarray | dict[str, np.ndarray]:
        """One float32 score for each raw row, in order; with several labels, an array by label.

        Columns are found by name.
        """
        from crossfield.pipeline.serving.tables import read_table

        return self._scorer.score(read_table(table, self._scorer.encoder.schema))

    def recommend(
        self,
        users: Iterable[object] | str | int | None = None,
        top: int = 10,
        history: Iterable[object] | None = None,
    ) -> pl.DataFrame:
        """As `crossfield recommend`: for one user, several, all, or a history, oldest first."""
        import polars as pl

        from crossfield.pipeline.errors import UserError

        if history is None:
            return pl.concat(
                self._recommender.recommend(None if users is None else _listed(users), top)
            )
        if users is not None:
            raise UserError("Give users or a history, not both.")
        return self._recommender.from_history(_listed(history), top)[0]

    def similar(self, item: object, top: int = 10, field: str | None = None) -> pl.DataFrame:
        """As `crossfield similar`."""
        return self._embeddings(field).similar(item, top)

    def embeddings(self, field: str) -> pl.DataFrame:
        """As `crossfield embeddings`: each `value` and its `vector`."""
        return self._embeddings(field).frame()

    @cached_property
    def _embeddings(self) -> Any:
        from functools import cache, partial

        from crossfield.pipeline.serving.embeddings import Embeddings

        return cache(partial(Embeddings, self._scorer))

    @cached_property
    def _recommender(self) -> Recommender:
        from crossfield.pipeline.serving.recommend import Recommender

        return Recommender(self._scorer)


def init(
    data: PathLike | Table,
    label: str | Sequence[str] | None = None,
    out: PathLike = "config.yaml",
    *overrides: Override,
) -> Report:
    """As `crossfield init`. A table is stored under the workdir, where the draft points."""
    from pathlib import Path

    from crossfield.jobs import init as job
    from crossfield.jobs.notebook.objects import plain, plain_settings
    from crossfield.jobs.notebook.report import Report

    _, given, workdir = plain_settings({}, overrides)
    labels = [] if label is None else [*map(str, _listed(label))]
    return Report(*job.init(plain(data, workdir), labels, Path(out), given))


def train(config: Config, *overrides: Override) -> Report:
    """As `crossfield train`. `config` is a preset's name, a YAML file or a mapping."""
    from crossfield.jobs.notebook.objects import plain_settings
    from crossfield.jobs.notebook.report import Report
    from crossfield.jobs.training import job
    from crossfield.jobs.training.summary import summary
    from crossfield.pipeline.config.load import load_settings
    from crossfield.pipeline.tracking.progress import progress_display

    settings = load_settings(*plain_settings(config, overrides)[:2])
    with progress_display() as listener:
        result = job.train(settings, listener)
    return Report(result, summary(result, settings))


def compare(
    config: Config, *overrides: Override, models: Sequence[str | type] | str, seeds: int = 3
) -> Report:
    """As `crossfield compare`."""
    from crossfield.jobs.commands.common import comma_separated
    from crossfield.jobs.compare import job
    from crossfield.jobs.compare.report import leaderboard_text
    from crossfield.jobs.notebook.objects import plain, plain_settings
    from crossfield.jobs.notebook.report import Report
    from crossfield.pipeline.tracking.progress import progress_display

    source, given, workdir = plain_settings(config, overrides)
    names = comma_separated(models) if isinstance(models, str) else plain(models, workdir)
    with progress_display() as listener:
        board = job.compare(source, given, names, seeds, listener)
    return Report(board, leaderboard_text(board))


def evaluate(
    run: PathLike,
    rows: PathLike | Table,
    slice_by: str | None = None,
    workdir: PathLike = "workdir",
) -> Report:
    """As `crossfield evaluate`."""
    from crossfield.jobs.notebook.report import Report
    from crossfield.jobs.scoring import evaluate as job

    with _as_file(rows) as path:
        result = job.evaluate(_scorer(run, workdir), path, slice_by)
    return Report(result, job.evaluation_text(result, slice_by))


def explain(
    run: PathLike, rows: PathLike | Table, max_rows: int = 100_000, workdir: PathLike = "workdir"
) -> Report:
    """As `crossfield explain`."""
    from crossfield.jobs.notebook.report import Report
    from crossfield.jobs.scoring import explain as job
    from crossfield.jobs.scoring.explain_report import importance_text

    with _as_file(rows) as path:
        result = job.explain(_scorer(run, workdir), path, max_rows)
    return Report(result, importance_text(result))


def load(run: PathLike, workdir: PathLike = "workdir") -> Predictor:
    """From an export's folder, a run's folder, or a run's name under `workdir`."""
    from crossfield.pipeline.serving.tables import blank_row

    scorer = _scorer(run, workdir)
    scorer.score(blank_row(scorer.encoder.schema))
    return Predictor(scorer)


def export(
    run: PathLike,
    out: PathLike,
    *,
    int8: bool = False,
    register: str | None = None,
    workdir: PathLike = "workdir",
) -> dict[str, Any]:
    """As `crossfield export --json`."""
    from crossfield.jobs.scoring import export as job
    from crossfield.pipeline.runs import Run
    from crossfield.pipeline.storage import Location

    found = Run.find(os.fspath(run), os.fspath(workdir))
    return job.export(found, Location.of(out), int8, register=register)


def _scorer(run: PathLike, workdir: PathLike) -> Scorer:
    from crossfield.pipeline.serving.scorer import Scorer

    return Scorer.open(os.fspath(run), os.fspath(workdir))


def _listed(values: Any) -> Iterable[object]:
    return (
        values if isinstance(values, Iterable) and not isinstance(values, str | bytes) else [values]
    )


@contextlib.contextmanager
def _as_file(rows: PathLike | Table) -> Iterator[str]:
    from crossfield.jobs.notebook.objects import table_file
    from crossfield.pipeline.storage import Location

    with tempfile.TemporaryDirectory() as folder:
        is_path = isinstance(rows, str | os.PathLike)
        yield str(rows) if is_path else table_file(rows, Location(folder))
