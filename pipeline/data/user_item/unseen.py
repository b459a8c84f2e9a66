"""The items that each user has not seen, addressed by number, so that sampling never retries."""

import numpy as np
from scipy.sparse import csr_array

from crossfield.pipeline.data.manifest import FIRST_ID
from crossfield.pipeline.data.user_item.interactions import Ids


class Unseen:
    def __init__(self, seen: csr_array) -> None:
        users, self._items = seen.shape
        self._starts = seen.indptr
        lengths = np.diff(seen.indptr)
        self.counts = self._items - FIRST_ID - lengths  # by user
        # For each seen item: the unseen ones before it, offset by user so that all of it ascends.
        self._gaps = np.repeat(np.arange(users) * self._items + seen.indptr[:-1], lengths)
        self._gaps += seen.indices - FIRST_ID - np.arange(seen.nnz)

    def drawn(self, users: Ids, draws: np.ndarray) -> Ids:
        """For draws in [0, 1). A user who has seen everything gets the last item."""
        items = self.items(users, (draws * self.counts[users]).astype(np.int64))
        return np.minimum(items, self._items - 1)

    def items(self, users: Ids | int, numbers: Ids) -> Ids:
        """Each user's unseen item of that number, from 0 up to their count."""
        keys = np.int64(self._items) * users + numbers
        seen_before = np.searchsorted(self._gaps, keys, side="right") - self._starts[users]
        return FIRST_ID + numbers + seen_before
