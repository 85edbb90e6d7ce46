"""Order statistics."""

import numpy as np

from gpuinvariants.types import FloatArray, IntArray


def select_rank(samples: FloatArray, rank: int) -> FloatArray:
    """Return (rows,): the value at index `rank` of each sorted row. The kernel compares all pairs of a row."""
    return np.sort(samples)[:, rank]


def find_segment_minima(values: FloatArray, starts: IntArray) -> FloatArray:
    """Return (rows, segments): the minimum of each row within the columns `starts[k] : starts[k + 1]`, never empty."""
    minima: FloatArray = np.minimum.reduceat(values, starts[:-1], axis=1)
    return minima
