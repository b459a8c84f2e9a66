"""From a tally's ordered entries to the sums that define each metric, segment by segment."""

from collections.abc import Iterable, Iterator
from typing import Literal

import numpy as np

Scale = Literal["logit", "squared"]
EPSILON = float(np.finfo(np.float32).eps)  # keeps the log loss of a clipped ±1 score finite
SUMMED = ("rows", "positive", "negative", "predicted", "loss", "squared", "ordered", "precision")
SUMS = np.dtype([("segment", "i8"), *((name, "f8") for name in SUMMED)])


def logits_of(entries: np.ndarray, scale: Scale) -> np.ndarray:
    scores = -entries["cost"].astype(np.float64)
    if scale == "logit":
        return scores
    probabilities = np.clip((scores + 1) / 2, EPSILON, 1 - EPSILON)
    return np.log(probabilities / (1 - probabilities))


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(logits / 2)) / 2


def entropy(rate: float) -> float:
    """The log loss of predicting the rate itself."""
    return -sum(float(share * np.log(share)) for share in (rate, 1 - rate) if share)


def segment_sums(chunks: Iterable[np.ndarray], scale: Scale) -> Iterator[np.ndarray]:
    """One row of `SUMS` for each segment, which may span any number of chunks."""
    unfinished = np.zeros(0, SUMS)
    for chunk in chunks:
        if len(unfinished) and unfinished["segment"][0] != chunk["segment"][0]:
            yield unfinished
            unfinished = unfinished[:0]
        sums = _chunk_sums(chunk, unfinished, scale)
        yield sums[:-1]
        unfinished = sums[-1:]
    yield unfinished


def _chunk_sums(chunk: np.ndarray, earlier: np.ndarray, scale: Scale) -> np.ndarray:
    """`earlier` holds the first segment's sums so far, if it began in another chunk."""
    segment, positive, negative = chunk["segment"], chunk["positive"], chunk["negative"]
    starts = np.flatnonzero(np.r_[True, segment[1:] != segment[:-1]])
    lengths = np.diff(starts, append=len(chunk))

    def scored_higher(name: str) -> np.ndarray:
        before = np.r_[0, np.cumsum(chunk[name][:-1])]
        before -= np.repeat(before[starts], lengths)
        before[: lengths[0]] += earlier[name].sum()
        return before

    positives_above, negatives_above = scored_higher("positive"), scored_higher("negative")
    hits = positives_above + positive
    logits, scores = logits_of(chunk, scale), -chunk["cost"].astype(np.float64)
    softplus = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))
    terms = {
        "rows": chunk["rows"].astype(np.float64),
        "positive": positive,
        "negative": negative,
        "predicted": (positive + negative) * sigmoid(logits),
        "loss": positive * (softplus - logits) + negative * softplus,
        "squared": positive * (scores - 1) ** 2 + negative * (scores + 1) ** 2,
        "ordered": negative * (positives_above + positive / 2),  # a tied pair counts half
        "precision": positive * hits / (hits + negatives_above + negative),
    }
    sums = np.zeros(len(starts), SUMS)
    sums["segment"] = segment[starts]
    for name, values in terms.items():
        sums[name] = np.add.reduceat(values, starts)
        sums[name][0] += earlier[name].sum()
    return sums


def metrics_of(sums: np.void, scale: Scale, thorough: bool) -> dict[str, float]:
    """One segment's metrics, less those that its rows leave undefined."""
    positive, negative = sums["positive"], sums["negative"]
    weight = positive + negative
    metrics = {}
    if positive and negative:
        metrics["auc"] = sums["ordered"] / (positive * negative)
    metrics["logloss"] = sums["loss"] / weight
    if scale == "squared":
        metrics["rmse"] = np.sqrt(sums["squared"] / weight)
    if thorough and positive and negative:
        metrics["pr_auc"] = sums["precision"] / positive
        metrics["normalised_entropy"] = metrics["logloss"] / entropy(positive / weight)
    if thorough and positive:
        metrics["calibration_ratio"] = sums["predicted"] / positive
    return {name: float(value) for name, value in metrics.items()}
