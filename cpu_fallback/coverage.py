"""The marginal gains of a facility-location objective (Kong et al., eq. 1)."""

import numpy as np

from gpuinvariants.types import FloatArray, IntArray

_BATCH_VALUES = 2**16  # few enough to stay in cache


def compute_coverage_gains(
    similarity: FloatArray, neighbours: IntArray, coverage: FloatArray, rows: IntArray
) -> FloatArray:
    """For each of the int32 `rows` of `similarity`, the sum of the amounts by which its values exceed `coverage`.

    `neighbours` is int32 of the same shape, with each value's index in `coverage`; or empty, if `similarity` is dense.
    """
    gains = np.empty(len(rows), np.float32)
    batch_size = max(_BATCH_VALUES // similarity.shape[1], 1)
    for start in range(0, len(rows), batch_size):
        batch_rows = rows[start : start + batch_size]
        batch_coverage = coverage.take(neighbours[batch_rows]) if neighbours.size else coverage
        excess = similarity[batch_rows]
        np.maximum(excess, batch_coverage, out=excess)
        excess -= batch_coverage
        np.einsum("ij->i", excess, out=gains[start : start + batch_size])
    return gains
