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
    curves: Mapping[str, Mapping[str, list[float]]], metrics: Mapping[str, float]
) -> bytes:
    figure = Figure(figsize=(12, 4))
    figure.subplots_adjust(left=0.06, right=0.98, bottom=0.13, top=0.91, wspace=0.25)
    for axes, (name, (title, x, y, metric)) in zip(
        figure.subplots(1, len(PANELS)), PANELS.items(), strict=True
    ):
        score = f"{metric} {metrics[metric]:.4f}" if metric in metrics else "undefined"
        axes.set(title=f"{title} ({score})", xlabel=x, ylabel=y)
        if name in curves:
            axes.plot(curves[name]["x"], curves[name]["y"], "o-" if name == "calibration" else "-")
        if name != "precision_recall":
            axes.axline((0, 0), slope=1, color="grey", linestyle=":")
    return png(figure)


def png(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=90)
    return content.getvalue()
