"""A Scorer's metrics on labelled rows."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import torch

from crossfield.pipeline.config.stages import check_sliceable
from crossfield.pipeline.data.manifest import Dataset, Split
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.runs import Run
from crossfield.pipeline.serving.scorer import Scorer
from crossfield.pipeline.storage import Location
from crossfield.pipeline.training.metrics.click import ClickMetrics
from crossfield.pipeline.training.metrics.rating import error_sums, rating_metrics

INT8_ROWS = 1_000_000  # the cost of int8 is measured on about this many held-out rows at most


def measure(
    scorer: Scorer, encoded: Iterable[pa.Table], slice_by: str | None = None
) -> dict[str, Any]:
    """`rows` and `metrics`; with `slice_by`, also `slices`."""
    if scorer.scale == "rating" or scorer.model.task == "ranking":
        if slice_by:
            raise UserError("Only a click model's metrics can be sliced.")
        if scorer.scale == "rating":
            return _rating_errors(scorer, encoded)
        from crossfield.pipeline.serving.ranking_metrics import ranking_metrics  # loads SciPy

        return ranking_metrics(scorer, encoded)
    if slice_by:
        check_sliceable(scorer.model, slice_by)
    metrics, rows = ClickMetrics(scorer.scale, thorough=True, distributed=False), 0
    for table in encoded:
        for batch in scorer.batches(table):
            assert batch.labels is not None
            ids = batch.bags[slice_by].ids if slice_by else None
            metrics.update(scorer.calibrated(batch), batch.labels, batch.weights, batch.groups, ids)
        rows += table.num_rows
    evaluation = metrics.compute()
    result = {"rows": rows, "metrics": evaluation.metrics}
    if slice_by:
        result["slices"] = slices = evaluation.details.get("slices", [])
        scorer.encoder.name_slices(slice_by, slices)
    return result


def cost_of_int8(run: Run, quantised: Scorer) -> dict[str, Any]:
    """The first metric of the run and of its int8 export, on the run's held-out rows."""
    dataset = Dataset.open(Location.of(run.record().dataset))
    split: Split = "valid" if dataset.rows("valid") else "test"
    exact, rounded = (
        measure(scorer, _first_rows(dataset, split))
        for scorer in (Scorer(run, quantised.encoder), quantised)
    )
    metric = next(iter(exact["metrics"]), None)
    if metric is None:
        raise UserError("The run has no held-out rows.")
    worse = 1 if metric in ("rmse", "logloss") else -1
    before, after = exact["metrics"][metric], rounded["metrics"][metric]
    figures = {"fp32": before, "int8": after, "lost": worse * (after - before)}
    return {"split": split, "rows": exact["rows"], "metric": metric, **figures}


def _first_rows(dataset: Dataset, split: Split) -> Iterator[pa.Table]:
    rows = 0
    for file in dataset.files(split):
        if rows >= INT8_ROWS:
            return
        with file.open_read() as stream:
            table = pq.ParquetFile(stream).read()
        rows += table.num_rows
        yield table


def _rating_errors(scorer: Scorer, encoded: Iterable[pa.Table]) -> dict[str, Any]:
    rows, totals = 0, torch.zeros(3, dtype=torch.float64)
    for table in encoded:
        for batch in scorer.batches(table):
            totals += error_sums(scorer.scores(batch), batch)
        rows += table.num_rows
    return {"rows": rows, "metrics": rating_metrics(*totals.tolist())}
