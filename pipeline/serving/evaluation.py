"""A Scorer's metrics on labelled rows."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa

from crossfield.pipeline.data.checked import read_table
from crossfield.pipeline.data.manifest import Dataset, Split
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.metric_names import nested
from crossfield.pipeline.runs import Run
from crossfield.pipeline.serving.scorer import Scorer
from crossfield.pipeline.storage import Location
from crossfield.pipeline.tasks.base import Rows, Share
from crossfield.pipeline.tasks.registry import task_of

INT8_ROWS = 1_000_000  # the cost of int8 is measured on about this many held-out rows at most


def measure(
    scorer: Scorer, encoded: Iterable[pa.Table], slice_by: str | None = None
) -> dict[str, Any]:
    """`rows` and `metrics`; with `slice_by`, also `slices`."""
    task = scorer.task
    if slice_by and "evaluation.slice_by" not in task.reads:
        raise UserError("Only a click model's metrics can be sliced.")
    settings = task.context.evaluation.model_copy(update={"slice_by": slice_by})
    task = task_of(scorer.model, replace(task.context, evaluation=settings))
    rows = Rows(lambda size: (b for table in encoded for b in scorer.batches(table, size)), Share())
    found = task.evaluate(rows, scorer.outputs, thorough=True)
    return {"rows": found.rows, "metrics": nested(found.metrics), **found.report()}


def cost_of_int8(run: Run, quantised: Scorer) -> dict[str, Any]:
    """The monitored metric of the run and of its int8 export, on the run's held-out rows."""
    dataset = Dataset.open(Location.of(run.record().dataset))
    split: Split = "valid" if dataset.rows("valid") else "test"
    exact, rounded = (
        measure(scorer, _first_rows(dataset, split))
        for scorer in (Scorer(run, quantised.encoder), quantised)
    )
    metric = quantised.task.monitor
    if metric is None or metric not in exact["metrics"]:
        raise UserError("The run has no held-out rows.")
    worse = -1 if quantised.task.higher_is_better else 1
    before, after = exact["metrics"][metric], rounded["metrics"][metric]
    figures = {"fp32": before, "int8": after, "lost": worse * (after - before)}
    return {"split": split, "rows": exact["rows"], "metric": metric, **figures}


def _first_rows(dataset: Dataset, split: Split) -> Iterator[pa.Table]:
    rows = 0
    for file in dataset.files(split):
        if rows >= INT8_ROWS:
            return
        table = read_table(file)
        rows += table.num_rows
        yield table
