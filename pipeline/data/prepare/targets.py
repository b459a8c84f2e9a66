"""What the labels hold: summed up shard by shard, and then for whole splits."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from crossfield.pipeline.data.arrays import to_numpy
from crossfield.pipeline.data.manifest import EncodedTarget, TargetTally
from crossfield.pipeline.errors import UserError

Summary = dict[str, float]  # of a shard's rows where a target is defined; empty if there are none


def summarise(shard: pa.Table, target: EncodedTarget) -> Summary:
    labels = to_numpy(shard[target.column].chunk(0))
    defined = ~np.isnan(labels)
    if not defined.any():
        return {}
    labels, weights = labels[defined].astype(np.float64), np.ones(np.count_nonzero(defined))
    if "weight" in shard.column_names:
        weights *= to_numpy(shard["weight"].chunk(0))[defined]
    mean = (weights * labels).sum() / (weights.sum() or 1)
    return {
        "rows": len(labels),
        "sum": labels.sum(),
        "weight": weights.sum(),
        "mean": mean,
        "squares": (weights * (labels - mean) ** 2).sum(),
        "lowest": labels.min(),
        "highest": labels.max(),
    }


def tally(summaries: Sequence[Summary]) -> TargetTally:
    return TargetTally(
        rows=int(_column(summaries, "rows").sum()), sum=_column(summaries, "sum").sum()
    )


def fitted(target: EncodedTarget, summaries: Sequence[Summary]) -> EncodedTarget:
    """With the scale of the training shards that are summarised."""
    weights, means = _column(summaries, "weight"), _column(summaries, "mean")
    if not (weight := weights.sum()):
        undefined = "it is empty" + (f" or {target.given} is not positive" if target.given else "")
        cause = "the weight is 0" if len(weights) else undefined
        raise UserError(f"{target.name} cannot be learnt: in every training row, {cause}.")
    mean = (weights * means).sum() / weight
    squares = _column(summaries, "squares").sum() + (weights * (means - mean) ** 2).sum()
    lowest, highest = _column(summaries, "lowest").min(), _column(summaries, "highest").max()
    spread = np.sqrt(squares / weight) if lowest < highest else 0
    scale = {"mean": mean, "spread": spread or 1, "lowest": lowest, "highest": highest}
    # Rounded as a model would, so that it does not matter how the rows were cut into shards.
    rounded = {key: float(np.float32(value)) for key, value in scale.items()}
    return target.model_copy(update=rounded | {"measured": True})


def _column(summaries: Sequence[Summary], key: str) -> np.ndarray:
    return np.array([summary[key] for summary in summaries if summary], np.float64)
