"""Buckets and scales for dense columns. NaN stands for a missing number."""

from functools import cache

import numpy as np
import polars as pl

from crossfield.pipeline.data.manifest import Scaler

LOWEST_BUCKET, HIGHEST_BUCKET = -1000, 7871  # the latter holds the largest number that is read
QUANTILES = 256
MOST_SPREADS = 500.0  # further from the mean than any row that a scaler was fitted on can be


@cache
def bucket_names() -> pl.Series:
    """A null, then each bucket's number as text, which is its value in a vocabulary."""
    return pl.Series([None, *range(LOWEST_BUCKET, HIGHEST_BUCKET + 1)]).cast(pl.String)


def bucket(numbers: np.ndarray) -> np.ndarray:
    """Places in `bucket_names` of floor(ln(x)²) for x above 2, and of floor(x) otherwise."""
    clipped = np.maximum(numbers, LOWEST_BUCKET)
    buckets = np.floor(np.where(clipped > 2, np.log(np.maximum(clipped, 2)) ** 2, clipped))
    return np.fmax(buckets - (LOWEST_BUCKET - 1), 0).astype(np.int32)


def fit_scaler(kind: str, sample: np.ndarray) -> Scaler:
    if kind == "none":
        return Scaler()
    known = np.sort(sample[~np.isnan(sample)])
    if not len(known):
        return Scaler(limit=0)  # a model never learnt what this input means
    scaler = Scaler(log=kind == "log", limit=MOST_SPREADS)
    if kind == "quantile":
        points = np.unique(known[np.linspace(0, len(known) - 1, QUANTILES + 1).astype(int)])
        ranks = (known.searchsorted(points) + known.searchsorted(points, "right")) / 2 / len(known)
        scaler.quantiles = list(zip(points.tolist(), ranks.tolist(), strict=True))
    shaped = _reshape(scaler, known)
    scaler.mean = float(shaped.mean())
    scaler.spread = float(shaped.std()) if shaped[0] < shaped[-1] else 1.0
    return scaler


def fit_vector_scaler(kind: str, norms: np.ndarray) -> Scaler:
    """One factor for all of a vector's numbers, which brings its mean squared norm to 1."""
    if kind == "none":
        return Scaler()
    if not len(known := norms[norms > 0]):
        return Scaler(limit=0)
    return Scaler(spread=float(np.sqrt(np.mean(known**2))), limit=MOST_SPREADS)


def scale(scaler: Scaler, numbers: np.ndarray) -> np.ndarray:
    """A missing number becomes 0."""
    limit = np.inf if scaler.limit is None else scaler.limit
    standard = (_reshape(scaler, numbers) - scaler.mean) / scaler.spread
    scaled = standard.clip(-limit, limit).astype(np.float32)
    scaled[np.isnan(numbers)] = 0
    return scaled


def _reshape(scaler: Scaler, numbers: np.ndarray) -> np.ndarray:
    if scaler.log:
        return np.copysign(np.log1p(np.abs(numbers)), numbers)
    if scaler.quantiles:
        return np.interp(numbers, *np.array(scaler.quantiles).T)
    return numbers
