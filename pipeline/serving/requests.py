"""Scoring requests: `{"rows": [{field: value}, ...]}`."""

import json
import math
from itertools import accumulate, pairwise

import polars as pl

from crossfield.pipeline.config.schema import Schema
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.serving.scorer import Scorer
from crossfield.pipeline.serving.tables import read_rows

Answer = list[float] | Exception


class NotJson(UserError):
    pass


def read_request(body: bytes | bytearray, schema: Schema) -> pl.DataFrame:
    """As a canonical frame."""
    try:
        content = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise NotJson(f"The body is not JSON: {error}.") from error
    rows = content.get("rows") if isinstance(content, dict) else content
    if not (isinstance(rows, list) and rows and all(isinstance(row, dict) for row in rows)):
        raise UserError('rows must be a list of one or more objects: {"rows": [{"field": 1}]}.')
    return read_rows(rows, schema)


def score_requests(scorer: Scorer, frames: list[pl.DataFrame]) -> list[Answer]:
    """Scores them together. One that fails gets its error, and the others their scores."""
    try:
        scores = scorer.score(pl.concat(frames)).tolist()
    except Exception as error:
        if len(frames) == 1:
            return [error]
        return [answer for frame in frames for answer in score_requests(scorer, [frame])]
    bounds = pairwise(accumulate(map(len, frames), initial=0))
    return [_if_finite(scores[start:stop]) for start, stop in bounds]


def _if_finite(scores: list[float]) -> Answer:
    for number, score in enumerate(scores, 1):
        if not math.isfinite(score):
            return UserError(f"Row {number} has a number or weight too large to score.")
    return scores
