"""Each feature's worth to a trained model on a labelled file, kept with its run."""

import json
from collections.abc import Sequence
from typing import Any

from crossfield.jobs.scoring.evaluate import labelled_rows
from crossfield.jobs.scoring.explain_report import importance_png
from crossfield.pipeline.config.base import FORMAT_VERSION
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.events import Listener, Working, ignore
from crossfield.pipeline.runs import Run
from crossfield.pipeline.secrets import redact
from crossfield.pipeline.serving.importance import MOST_ROWS, importance
from crossfield.pipeline.serving.scorer import Scorer
from crossfield.pipeline.tracking.sync import log_importance

FEWEST_ROWS = 2


def explain(
    scorer: Scorer,
    path: str,
    max_rows: int = MOST_ROWS,
    overrides: Sequence[str] = (),
    listener: Listener = ignore,
) -> dict[str, Any]:
    """A run keeps the result and its plot, and shows them in MLflow. An export is not changed."""
    if max_rows < FEWEST_ROWS:
        raise UserError(f"--max-rows must be at least {FEWEST_ROWS}.")
    rows = labelled_rows(scorer, path, overrides, listener)
    result = {"input": redact(path), **importance(scorer, rows, max_rows, listener)}
    plot, notes = None, []
    if isinstance(run := scorer.source, Run):
        listener(Working("Saving"))
        stored = json.dumps({"format_version": FORMAT_VERSION, **result}, indent=1).encode()
        figures, picture = run.importance_files
        try:
            figures.write_bytes(stored)
            picture.write_bytes(importance_png(result))
            plot = str(picture)
            log_importance(run)
        except OSError as error:  # another user's run can be explained too
            notes.append(f"The result is not kept in the run: {error}")
        except UserError as error:
            notes.append(str(error))
    return result | {"plot": plot, "notes": notes}
