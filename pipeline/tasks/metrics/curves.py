"""ROC, precision-recall and calibration, from the rows binned by their rank."""

from collections.abc import Iterable, Iterator

import numpy as np

from crossfield.pipeline.tasks.metrics.sums import Scale, logits_of, sigmoid

POINTS = 200
CALIBRATION_BINS = 10


class Curves:
    """Bins of equal weight, best scores first. Rows with equal scores share a bin."""

    def __init__(self, total_weight: float, scale: Scale) -> None:
        self._total_weight = total_weight
        self._scale = scale
        self._bins = np.zeros((3, POINTS))  # weight of positives, of negatives, and predicted

    def passing(self, chunks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Count a tally's chunks on their way to another reader."""
        for chunk in chunks:
            weight = chunk["positive"] + chunk["negative"]
            middle = self._bins[:2].sum() + np.cumsum(weight) - weight / 2
            bins = np.minimum(middle * POINTS / self._total_weight, POINTS - 1).astype(int)
            predicted = weight * sigmoid(logits_of(chunk, self._scale))
            for row, values in enumerate((chunk["positive"], chunk["negative"], predicted)):
                self._bins[row] += np.bincount(bins, values, POINTS)
            yield chunk

    def calibration_error(self) -> float:
        """The weighted mean gap between predicted and observed rates, over the score's deciles."""
        positive, _, predicted = self._deciles()
        return float(np.abs(predicted - positive).sum() / self._total_weight)

    def points(self) -> dict[str, dict[str, list[float]]]:
        positive, negative, predicted = self._deciles()
        curves = {"calibration": np.array([predicted, positive]) / (positive + negative)}
        hits, misses, _ = _filled(self._bins).cumsum(axis=1)
        if hits[-1] and misses[-1]:
            curves["roc"] = np.array([np.r_[0, misses / misses[-1]], np.r_[0, hits / hits[-1]]])
            curves["precision_recall"] = np.array([hits / hits[-1], hits / (hits + misses)])
        return {
            name: dict(zip("xy", curve.round(6).tolist(), strict=True))
            for name, curve in curves.items()
        }

    def _deciles(self) -> np.ndarray:
        return _filled(self._bins.reshape(3, CALIBRATION_BINS, -1).sum(axis=2))


def _filled(bins: np.ndarray) -> np.ndarray:
    return bins[:, bins[0] + bins[1] > 0]
