"""Between Arrow and NumPy. Arrow's own conversions first spend half a second importing pandas."""

import numpy as np
import pyarrow as pa


def from_numpy(numbers: np.ndarray) -> pa.Array:
    buffers = [None, pa.py_buffer(np.ascontiguousarray(numbers))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), buffers)


def to_numpy(numbers: pa.Array) -> np.ndarray:
    """For an array without nulls."""
    return np.from_dlpack(numbers)
