"""A Faiss index over a large catalogue's vectors, set to find nearly all that exact search does."""

import math
from typing import Any

import faiss
import numpy as np

from crossfield.pipeline.storage import Location

RECALL, TOP = 0.97, 100  # that the index is set for
REFINED_COST = 40  # of scoring an item exactly, in scans of its 4-bit code


class ItemIndex:
    """Scans the codes in the nearest clusters, then scores the best of them exactly."""

    def __init__(self, index: Any) -> None:
        self._index = index

    @classmethod
    def read(cls, file: Location) -> ItemIndex:
        return cls(faiss.deserialize_index(np.frombuffer(file.read_bytes(), np.uint8)))

    def write(self, file: Location) -> None:
        file.write_bytes(faiss.serialize_index(self._index).data)

    @classmethod
    def build(cls, items: np.ndarray, queries: np.ndarray) -> tuple[ItemIndex, float]:
        """Half the queries choose its settings. The recall is of the other half."""
        clusters, width = math.isqrt(len(items)), items.shape[1]
        # The rotation evens out the dimensions, which 4-bit codes take to be alike.
        description = f"RR{width},IVF{clusters},PQ{width}x4fs,RFlat"
        index: Any = faiss.index_factory(width, description, faiss.METRIC_INNER_PRODUCT)
        index.train(items[np.random.default_rng(0).permutation(len(items))[: 64 * clusters]])
        index.add(items)
        _, exact = faiss.knn(queries, items, TOP, faiss.METRIC_INNER_PRODUCT)

        def recall(probes: int, factor: int, half: int) -> float:
            faiss.extract_index_ivf(index).nprobe, index.k_factor = probes, factor
            _, found = index.search(queries[half::2], TOP)
            return float((exact[half::2, :, None] == found[:, None]).any(2).mean())

        counts = np.unique(np.geomspace(1, clusters, 24).round().astype(int)).tolist()
        choices = [(probes, 2**power) for probes in counts for power in range(1, 8)]
        choices.sort(key=lambda c: c[0] * len(items) / clusters + c[1] * TOP * REFINED_COST)
        chosen = next((choice for choice in choices if recall(*choice, 0) >= RECALL), choices[-1])
        return cls(index), recall(*chosen, 1)

    def search(self, queries: np.ndarray, top: int) -> tuple[np.ndarray, np.ndarray]:
        """At least `top` scores and items for each, best first. Missing items are −1."""
        return self._index.search(queries, max(top, TOP))
