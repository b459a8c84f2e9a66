"""Features' importance as text and as a plot."""

import textwrap
from typing import Any

from matplotlib.figure import Figure

from crossfield.pipeline.metric_names import TARGETS
from crossfield.pipeline.text_table import aligned, printable
from crossfield.pipeline.tracking.plots import png

Result = dict[str, Any]
PLOTTED, LONGEST_NAME = 40, 40


def importance_text(result: Result) -> str:
    panels = _panels(result)
    cells = [["feature", *map(printable, panels)]]
    for name in result["importance"]:
        cells.append([printable(name), *(_figure(panel, name) for panel in panels.values())])
    caption = (
        "How much worse the metric gets when the feature is shuffled, ± its standard error, "
        f"on {_rows(result)}. Features that carry the same information hide each other's worth."
    )
    lines = [aligned(cells, right=range(1, len(cells[0]))), "", textwrap.fill(caption, 100)]
    lines += [f"Plot: {result['plot']}"] if result["plot"] else []
    return "\n".join(lines + result["notes"])


def importance_png(result: Result) -> bytes:
    panels, names = _panels(result), list(result["importance"])[:PLOTTED]
    figure = Figure(figsize=(4 + 3 * len(panels), 1.6 + 0.25 * len(names)), layout="constrained")
    (row,) = figure.subplots(1, len(panels), sharey=True, squeeze=False)
    for axes, (title, panel) in zip(row, panels.items(), strict=True):
        losses = [panel["importance"][name] for name in names]
        errors = [2 * (panel["importance_error"][name] or 0) for name in names]
        axes.barh(range(len(names)), losses, xerr=errors)
        axes.axvline(0, color="grey", linewidth=0.8)
        axes.set_title(title, parse_math=False)
    labels = [name[:LONGEST_NAME] for name in names]
    row[0].set_yticks(range(len(names)), labels, parse_math=False)
    row[0].set_ylim(len(names) - 0.5, -0.5)
    shown = f"{len(names)} of {len(result['importance']):,} features, {_rows(result)}"
    figure.supxlabel(f"Worse by this when shuffled, ± 2 standard errors\n{shown}", size="medium")
    return png(figure)


def _panels(result: Result) -> dict[str, Result]:
    """By title: the monitored metric, then each of several targets' own."""
    panels = {"": result} | {f"{name} ": own for name, own in result.get(TARGETS, {}).items()}
    return {f"{name}{own['metric']} ({own['score']:.4f})": own for name, own in panels.items()}


def _figure(panel: Result, name: str) -> str:
    error = panel["importance_error"][name]
    return f"{panel['importance'][name]:z.4f}" + ("" if error is None else f" ± {error:.4f}")


def _rows(result: Result) -> str:
    sampled = f" drawn from {result['input_rows']:,}" * (result["rows"] < result["input_rows"])
    return f"{result['rows']:,} rows{sampled}"
