"""Several targets' metrics: flat in events and checkpoints, and nested in results."""

from collections.abc import Iterator, Mapping
from typing import Any

TARGETS = "targets"


def of_target(target: str, metrics: Mapping[str, float]) -> dict[str, float]:
    return {f"{TARGETS}/{target}/{name}": value for name, value in metrics.items()}


def nested(flat: Mapping[str, float]) -> dict[str, Any]:
    """`targets/NAME/auc` as {"targets": {NAME: {"auc": ...}}}."""
    metrics: dict[str, Any] = {}
    for key, value in flat.items():
        target, _, name = key.removeprefix(f"{TARGETS}/").rpartition("/")
        (metrics.setdefault(TARGETS, {}).setdefault(target, {}) if target else metrics)[name] = (
            value
        )
    return metrics


def format_metrics(metrics: Mapping[str, Any], most: int | None = None, indent: int = 10) -> str:
    """From either form. Each of several targets gets a line, with its first `most` metrics."""
    own = nested(metrics)
    targets = own.pop(TARGETS, {})
    line = "  ".join(f"{name} {value:.4f}" for name, value in list(own.items())[:most])
    others = (f"{name}: {format_metrics(found, most)}" for name, found in targets.items())
    return f"\n{' ' * indent}".join([line, *others])


def slices_of(details: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    """Each slice's target (empty if there is only one), its value, and its main figures."""
    for target, own in details.get(TARGETS, {"": details}).items():
        for report in own.get("slices", ()):
            metrics = {key: value for key, value in report.items() if isinstance(value, float)}
            yield target, report["value"], f"{report['rows']:,} rows  {format_metrics(metrics, 2)}"
