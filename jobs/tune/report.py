"""A search's result as text and as Markdown."""

import textwrap
from collections import Counter
from typing import Any

from crossfield.pipeline.text_table import aligned

SHOWN = 3  # the best trials, side by side


def trials_text(result: dict[str, Any]) -> str:
    return (
        f"{aligned(_cells(result))}\n\n{_caption(result)}\n"
        f"To train and test the best: crossfield train {result['config']}"
    )


def trials_markdown(result: dict[str, Any]) -> str:
    table = textwrap.indent(aligned(_cells(result)), "    ")  # MLflow's own tables have no padding
    return f"{table}\n\n{_caption(result)} The best config is in the artifacts."


def _cells(result: dict[str, Any]) -> list[list[str]]:
    best = [trial for trial in result["trials"][:SHOWN] if trial["score"] is not None]
    cells = [
        ["best trials", *(trial["run"].rpartition("-")[2] for trial in best)],
        [f"valid {result['metric']}", *(f"{trial['score']:.4f}" for trial in best)],
    ]
    for key in best[0]["values"]:
        values = [trial["values"][key] for trial in best]
        cells.append([key, *(f"{v:.3g}" if isinstance(v, float) else str(v) for v in values)])
    return cells


def _caption(result: dict[str, Any]) -> str:
    counts = Counter(trial["status"] for trial in result["trials"])
    outcomes = ", ".join(f"{count} {status}" for status, count in counts.items())
    used_up = " They are all that the space holds." * result["space_used_up"]
    return f"Trials: {outcomes}.{used_up} None saw the test rows."
