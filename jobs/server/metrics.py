"""Prometheus metrics, summed over the replicas."""

import os
from collections.abc import Iterator
from functools import cache

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from crossfield.pipeline.serving.unseen import UnseenCounts

CONTENT_TYPE = b"text/plain; version=0.0.4; charset=utf-8"
OTHER_PATH = "other"
_BUCKETS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_OWN = CollectorRegistry()

disable_created_metrics()


def _counter(name: str, meaning: str, *labels: str) -> Counter:
    return Counter(f"crossfield_{name}", meaning, labels, registry=_OWN)


_REQUESTS = _counter("requests", "Requests answered.", "path", "status")
_ERRORS = _counter("errors", "Answers with a status from 400 up.")
_ROWS = _counter("rows", "Rows scored.", "model")
_VALUES = _counter("values", "Values scored, missing ones included.", "model", "field")
_UNSEEN = _counter("unseen", "Values that have no id of their own.", "model", "field")
_LOADS = _counter("model_loads", "New models that a replica took up or refused.", "outcome")
_SECONDS = Histogram(
    "crossfield_request_seconds",
    "From a request's last byte to its answer.",
    ["path"],
    registry=_OWN,
    buckets=_BUCKETS,
)
_requests, _seconds = cache(_REQUESTS.labels), cache(_SECONDS.labels)


def answered(path: str, status: int, seconds: float | None) -> None:
    _requests(path, status).inc()
    if status >= 400:
        _ERRORS.inc()
    if seconds is not None:
        _seconds(path).observe(seconds)


def scored(model: str, counts: UnseenCounts) -> None:
    _ROWS.labels(model).inc(counts.rows)
    for field, values in counts.values.items():
        _VALUES.labels(model, field).inc(values)
        _UNSEEN.labels(model, field).inc(counts.unseen[field])


def loaded(outcome: str) -> None:
    _LOADS.labels(outcome).inc()


def exposition() -> bytes:
    return generate_latest(_WithRates())


class _WithRates(Collector):
    def collect(self) -> Iterator[Metric]:
        source = MultiProcessCollector(None) if "PROMETHEUS_MULTIPROC_DIR" in os.environ else _OWN
        families = list(source.collect())
        yield from families
        totals = {
            (sample.name, sample.labels["model"], sample.labels["field"]): sample.value
            for family in families
            for sample in family.samples
            if "field" in sample.labels
        }
        meaning = "The share of a field's values that were unseen, since the start."
        rates = GaugeMetricFamily("crossfield_unseen_rate", meaning, labels=["model", "field"])
        for (name, *labels), values in totals.items():
            if name == "crossfield_values_total":
                unseen = totals.get(("crossfield_unseen_total", labels[0], labels[1]), 0)
                rates.add_metric(labels, unseen / max(values, 1))
        yield rates
