"""L1 distances, which no matrix product gives."""

import numpy as np

from gpuinvariants.types import FloatArray


def compute_l1_distances(first: FloatArray, second: FloatArray) -> FloatArray:
    """(len(first), len(second)): the sum of absolute differences between each pair of rows."""
    from scipy.spatial.distance import cdist

    distances: FloatArray = cdist(first, second, "cityblock")
    return distances.astype(np.float32)
