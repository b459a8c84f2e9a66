"""Chance as a function of a seed and a number, so that it does not matter who draws, or when."""

import numpy as np


def scrambled(numbers: np.ndarray, seed: int, stream: int) -> np.ndarray:
    """SplitMix64's output at these positions."""
    key = (seed * 0xD1342543DE82EF95 + stream * 0xA0761D6478BD642F + 1) % 2**64
    bits = numbers * 0x9E3779B97F4A7C15 + key
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB
    return bits ^ bits >> 31


def uniform(numbers: np.ndarray, seed: int, stream: int) -> np.ndarray:
    return (scrambled(numbers, seed, stream) >> 11).view(np.int64) / 2**53
