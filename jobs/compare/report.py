"""The leaderboard as text, as Markdown and as a plot."""

import textwrap
from typing import Any

from matplotlib.figure import Figure

from crossfield.pipeline.text_table import aligned
from crossfield.pipeline.tracking.plots import png

Board = dict[str, Any]


def leaderboard_text(board: Board) -> str:
    caption = textwrap.fill(_caption(board), 100)
    return f"{aligned(_cells(board))}\n\n{caption}\nPlot: {board['folder']}/leaderboard.png"


def leaderboard_markdown(board: Board) -> str:
    return f"{textwrap.indent(aligned(_cells(board)), '    ')}\n\n{_caption(board)}"


def leaderboard_png(board: Board) -> bytes:
    rows, metric = board["leaderboard"], board["metric"]
    figure = Figure(figsize=(10, 1.5 + 0.4 * len(rows)), layout="constrained")
    scores, gaps = figure.subplots(1, 2, sharey=True)
    for place, row in enumerate(rows):
        valid = row["valid"]
        scores.plot(valid["scores"], [place] * board["seeds"], "o", color="C0", alpha=0.5)
        scores.plot(valid["mean"], place, "|", color="black", markersize=16)
        gaps.plot(valid["gap"], place, "o", color="C1")
        if valid["interval"]:
            gaps.plot(valid["interval"], [place] * 2, color="C1")
    gaps.axvline(0, color="grey", linestyle=":")
    scores.set_yticks(range(len(rows)), [row["model"] for row in rows], parse_math=False)
    scores.set(title=f"Validation {metric}: each seed, and the mean", ylim=(len(rows) - 0.5, -0.5))
    gaps.set(title="Gap to the best, with its 95% interval over seeds")
    return png(figure)


def _cells(board: Board) -> list[list[str]]:
    metric = board["metric"]
    header = [f"valid {metric}", "gap to best [95% interval]", f"test {metric}"]
    cells = [["model", *header, "parameters", "rows/s"]]
    for place, row in enumerate(board["leaderboard"]):
        gap = f"{row['valid']['gap']:+.4f}"
        if interval := row["valid"]["interval"]:
            gap += " [{:+.4f}, {:+.4f}]".format(*interval)
        scores = [_spread(row["valid"]), gap if place else "best", _spread(row["test"])]
        size, speed = f"{row['parameters']:,}", f"{row['train_rows_per_s']:,.0f}"
        cells.append([row["model"], *scores, size, speed])
    return cells


def _spread(summary: dict[str, Any] | None) -> str:
    if summary is None:
        return "-"
    return f"{summary['mean']:.4f}" + ("" if summary["std"] is None else f" ± {summary['std']:.4f}")


def _caption(board: Board) -> str:
    if board["seeds"] == 1:
        return "Ranked on validation. One seed gives no spread or interval: try --seeds 3."
    return (
        f"Ranked on validation; mean ± standard deviation of {board['seeds']} seeds. The intervals "
        "are paired by seed: they cover chance in training on these rows, not the choice of rows. "
        "Where one includes 0, these seeds do not tell the model from the best."
    )
