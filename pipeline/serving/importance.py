"""Permutation importance: how much worse a model does when one feature's values are shuffled."""

import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from crossfield.models.base import Outputs
from crossfield.pipeline.data.batch import Batch
from crossfield.pipeline.data.manifest import Encoding
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.events import Listener, Working, ignore
from crossfield.pipeline.metric_names import TARGETS
from crossfield.pipeline.serving.scorer import Scorer
from crossfield.pipeline.tasks.base import Forward, Rows, Share

MOST_ROWS = 100_000
PARTS = 20  # disjoint sets of rows, whose spread gives the standard error
SHUFFLED_ROWS, MOST_SHUFFLES = 20_000, 5  # few rows are shuffled several times
Metrics = dict[str, float]


def importance(
    scorer: Scorer,
    encoded: Iterable[pa.Table],
    most_rows: int = MOST_ROWS,
    listener: Listener = ignore,
) -> dict[str, Any]:
    """Of the monitored metric, and under `targets` of each of several targets' own."""
    task, encoding, random = scorer.task, scorer.encoder.encoding, np.random.default_rng(0)
    if not task.needs_labels:
        raise UserError(
            "This model was trained on a user-item log, and explain needs one that was trained "
            "on labelled rows of features."
        )
    sample, read = _sample(encoded, most_rows, random)
    shuffles = min(MOST_SHUFFLES, math.ceil(SHUFFLED_ROWS / len(sample)))
    parts = [np.tile(part, shuffles) for part in _parts(sample, encoding, random)]
    rows, ends = sample.take(np.concatenate(parts)), np.cumsum([0, *map(len, parts)]).tolist()
    baseline = _measure(scorer, rows, ends)
    if task.monitor not in baseline[0]:
        raise UserError(f"These rows leave {task.monitor} undefined: their labels are all alike.")

    features, shuffled = shard_columns(encoding, rows.column_names), {}
    for done, (name, own) in enumerate(features.items()):
        listener(Working("Shuffling", done, len(features), "features"))
        order, changed = random.permutation(len(rows)), rows
        for column in own:
            place = rows.schema.get_field_index(column)
            changed = changed.set_column(place, column, rows[column].take(order))
        shuffled[name] = _measure(scorer, changed, ends)

    result: dict[str, Any] = {"rows": len(sample), "input_rows": read, "shuffles": shuffles}
    result |= _losses(str(task.monitor), task.higher_is_better, baseline, shuffled)
    for name, objective in task.objectives.items():
        if (key := f"{TARGETS}/{name}/{objective.monitor}") in baseline[0]:
            own_losses = _losses(key, objective.higher_is_better, baseline, shuffled)
            result.setdefault(TARGETS, {})[name] = own_losses | {"metric": objective.monitor}
    return result


def shard_columns(encoding: Encoding, present: list[str]) -> dict[str, list[str]]:
    """By feature: the columns that are shuffled together, such as a number and its bucket."""
    columns: dict[str, list[str]] = {}
    of_sequence = {column: s.name for s in encoding.sequences for column in s.columns}
    for column in present:
        kind, _, name = column.partition("/")
        if name and kind != "label":
            columns.setdefault(of_sequence.get(column, name), []).append(column)
    return columns


def _sample(
    tables: Iterable[pa.Table], most: int, random: np.random.Generator
) -> tuple[pa.Table, int]:
    """An even sample, holding at most twice as many rows meanwhile; and how many there were."""
    held: list[pa.Table] = []
    lots: list[np.ndarray] = []
    read, bar = 0, 1.0

    def draw() -> float:
        drawn = np.concatenate(lots)
        kept = drawn.argsort()[:most]
        held[:], lots[:] = [pa.concat_tables(held).take(kept)], [drawn[kept]]
        return drawn[kept].max()

    for table in tables:
        own, read = random.random(len(table)), read + len(table)
        held.append(table.filter(own < bar))
        lots.append(own[own < bar])
        if sum(map(len, lots)) > 2 * most:
            bar = draw()
    draw()
    return held[0], read


def _parts(rows: pa.Table, encoding: Encoding, random: np.random.Generator) -> list[np.ndarray]:
    """Row numbers, dealt so that each part has its share of every label's positives."""
    labels = [rows[target.column].to_numpy() for target in encoding.targets]
    order = np.lexsort([random.random(len(rows)), *(np.sign(label) for label in labels)])
    return [order[first::PARTS] for first in range(min(PARTS, len(rows)))]


def _measure(scorer: Scorer, rows: pa.Table, ends: list[int]) -> tuple[Metrics, list[Metrics]]:
    """Of all rows and of each part, from one pass through the model."""
    parts = [list(scorer.batches(rows[start:end])) for start, end in itertools.pairwise(ends)]
    answers: list[Outputs] = []

    def recording(batch: Batch) -> Outputs:
        answers.append(scorer.outputs(batch))
        return answers[-1]

    def metrics(batches: Iterable[Batch], forward: Forward) -> Metrics:
        return scorer.task.evaluate(Rows(lambda _: batches, Share()), forward, False).metrics

    of_parts, again = [metrics(part, recording) for part in parts], iter(answers)
    return metrics(itertools.chain(*parts), lambda _: next(again)), of_parts


def _losses(
    metric: str,
    higher_is_better: bool,
    baseline: tuple[Metrics, list[Metrics]],
    shuffled: dict[str, tuple[Metrics, list[Metrics]]],
) -> dict[str, Any]:
    """How much worse the metric gets, largest first. Under two usable parts give no error."""
    (score, parts), losses, errors = baseline, {}, {}
    for name, (own, own_parts) in shuffled.items():
        before, after = score[metric], own[metric]
        losses[name] = before - after if higher_is_better else after - before
        gaps = [a[metric] - b[metric] for a, b in zip(parts, own_parts, strict=True) if metric in a]
        errors[name] = float(np.std(gaps, ddof=1) / len(gaps) ** 0.5) if len(gaps) > 1 else None
    ranked = sorted(losses, key=lambda name: -losses[name])
    return {
        "metric": metric,
        "higher_is_better": higher_is_better,
        "score": score[metric],
        "importance": {name: losses[name] for name in ranked},
        "importance_error": {name: errors[name] for name in ranked},
    }
