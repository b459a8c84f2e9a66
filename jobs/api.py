"""What `import crossfield` offers. Each function imports what it needs, for a quick start."""

import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    import polars as pl
    import pyarrow as pa

    from crossfield.pipeline.serving.recommend import Recommender
    from crossfield.pipeline.serving.scorer import Scorer

PathLike = str | os.PathLike[str]


class Predictor:
    """A trained model with its encoding, from `load`."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer

    def predict(
        self, table: pd.DataFrame | pl.DataFrame | pa.Table
    ) -> np.ndarray | dict[str, np.ndarray]:
        """One float32 score for each raw row, in order; with several labels, an array by label.

        Columns are found by name.
        """
        from crossfield.pipeline.serving.tables import read_table

        return self._scorer.score(read_table(table, self._scorer.encoder.schema))

    def recommend(
        self, users: Iterable[object] | str | int | None = None, top: int = 10
    ) -> pl.DataFrame:
        """As `crossfield recommend`: the best unseen items of one user, of several, or of all."""
        import polars as pl

        if isinstance(users, str | bytes) or not isinstance(users, Iterable | None):
            users = [users]
        return pl.concat(self._recommender.recommend(users, top))

    @cached_property
    def _recommender(self) -> Recommender:
        from crossfield.pipeline.serving.recommend import Recommender

        return Recommender(self._scorer)


def train(config: PathLike | Mapping[str, Any], *overrides: str) -> dict[str, Any]:
    """As `crossfield train --json`. `config` is a preset's name, a YAML file or a mapping."""
    from crossfield.jobs.training import job
    from crossfield.pipeline.config.load import load_settings
    from crossfield.pipeline.tracking.progress import progress_display

    source = config if isinstance(config, Mapping) else os.fspath(config)
    with progress_display() as listener:
        return job.train(load_settings(source, overrides), listener)


def load(run: PathLike, workdir: PathLike = "workdir") -> Predictor:
    """From an export's folder, a run's folder, or a run's name under `workdir`."""
    from crossfield.pipeline.serving.scorer import Scorer
    from crossfield.pipeline.serving.tables import blank_row

    scorer = Scorer.open(os.fspath(run), os.fspath(workdir))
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
