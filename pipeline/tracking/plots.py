"""Pictures for MLflow."""

import io
from collections.abc import Mapping

from matplotlib.figure import Figure

PANELS = {  # title, axes, and the metric that sums the curve up
    "roc": ("ROC", "False positive rate", "True positive rate", "auc"),
    "precision_recall": ("Precision-recall", "Recall", "Precision", "pr_auc"),
    "calibration": ("Calibration", "Predicted rate", "Observed rate", "calibration_error"),
}


def curves_png(
    curves: Mapping[str, Mapping[str, list[float]]],
    metrics: Mapping[str, float],
    target: str | None = None,
) -> bytes:
    """`target` is given for one of several."""
    panels = {name: panel for name, panel in PANELS.items() if name in curves}
    figure = Figure(figsize=(4 * len(panels), 4), layout="constrained")
    if target:
        figure.suptitle(target, parse_math=False)
    for number, (name, (title, x, y, metric)) in enumerate(panels.items(), 1):
        score = metrics.get(f"targets/{target}/{metric}" if target else metric)
        title += "" if score is None else f" ({metric} {score:.4f})"
        axes = figure.add_subplot(1, len(panels), number, title=title, xlabel=x, ylabel=y)
        axes.plot(curves[name]["x"], curves[name]["y"], "o-" if name == "calibration" else "-")
        if name != "precision_recall":
            axes.axline((0, 0), slope=1, color="grey", linestyle=":")
    return png(figure)


def png(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=90)
    return content.getvalue()
