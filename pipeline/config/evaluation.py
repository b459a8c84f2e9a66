"""Settings under `evaluation.`."""

from typing import Literal

from pydantic import PositiveInt

from crossfield.pipeline.config.base import Section


class EvaluationSettings(Section):
    """What is measured on the validation and test rows."""

    slice_by: str | None = None
    """Click models: also give the test metrics for each value of this categorical feature."""
    top_k: PositiveInt = 10
    """Ranking: the k of hit rate and NDCG."""
    candidates: PositiveInt | Literal["all"] = 100
    """Ranking: how many sampled negatives a held-out item is ranked against, or `all` items."""
