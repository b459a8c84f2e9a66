"""Metrics of a trained model on any labelled file."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from crossfield.jobs.scoring.predict import PIECE_BYTES
from crossfield.pipeline.data.raw.files import find_files
from crossfield.pipeline.data.raw.pieces import plan_pieces
from crossfield.pipeline.data.raw.reader import read_piece
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.events import Listener, Working, ignore
from crossfield.pipeline.metric_names import TARGETS, slices_of
from crossfield.pipeline.serving.evaluation import measure
from crossfield.pipeline.serving.file_form import with_file_form
from crossfield.pipeline.serving.scorer import Scorer
from crossfield.pipeline.text_table import printable


def evaluate(
    scorer: Scorer,
    path: str,
    slice_by: str | None = None,
    overrides: Sequence[str] = (),
    listener: Listener = ignore,
) -> dict[str, Any]:
    return measure(scorer, labelled_rows(scorer, path, overrides, listener), slice_by)


def labelled_rows(
    scorer: Scorer, path: str, overrides: Sequence[str], listener: Listener
) -> Iterator[pa.Table]:
    """Encoded, in order. Histories also get the input's own earlier rows."""
    schema = with_file_form(scorer.encoder.schema, overrides)
    sequences = scorer.encoder.encoding.sequences
    need_label = scorer.task.needs_labels or any(sequence.where for sequence in sequences)
    pieces = plan_pieces(find_files(path), schema, PIECE_BYTES, need_label)
    encoder = scorer.encoder.adding(frame for p in pieces for frame in read_piece(p, schema))
    rows = 0
    for piece in pieces:
        for frame in read_piece(piece, schema):
            listener(Working("Reading", rows))
            yield encoder.encode(frame)
            rows += frame.height
    if not rows:
        raise UserError(f"{path} has no rows.")


def evaluation_text(result: dict[str, Any], slice_by: str | None) -> str:
    lines = [f"{result['rows']:,} rows"]
    overall = {name: figure for name, figure in result["metrics"].items() if name != TARGETS}
    for target, metrics in {"": overall, **result["metrics"].get(TARGETS, {})}.items():
        lines += [printable(target)] if target else []
        lines += [f"  {name:<20}{figure:.4f}" for name, figure in metrics.items()]
    lines += [result["note"]] if "note" in result else []
    for target, value, figures in slices_of(result):
        lines.append(printable(f"{target} {slice_by}={value}  {figures}".lstrip()))
    return "\n".join(lines)
