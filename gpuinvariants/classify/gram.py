"""Distances between feature vectors, and the SVM kernels that are functions of them."""

import math

import numpy as np

from gpuinvariants.backend import get_backend
from gpuinvariants.classify.settings import Method
from gpuinvariants.types import FloatArray

EUCLIDEAN_METHODS: tuple[Method, ...] = ("rbf", "linear")
"""The methods that use the squared Euclidean distance. The others use the L1 distance."""

_MEAN_DISTANCE_SAMPLE_SIZE = 512


def compute_squared_norms(vectors: FloatArray) -> FloatArray:
    """Return the squared Euclidean norm of each row, without a temporary of the size of `vectors`."""
    products: FloatArray = vectors[:, None] @ vectors[:, :, None]
    return products[:, 0, 0]


def compute_distances(
    queries: FloatArray, references: FloatArray, method: Method, reference_norms: FloatArray | None = None
) -> FloatArray:
    """Return the (queries, references) squared Euclidean or L1 distances.

    The vectors must be centred, because the Euclidean form cancels in float32 otherwise. `reference_norms` is
    `compute_squared_norms(references)`, if the caller has it.
    """
    backend = get_backend(queries)
    if method not in EUCLIDEAN_METHODS:
        return backend.ops.compute_l1_distances(queries, references)
    distances = queries @ references.T
    distances *= -2
    distances += compute_squared_norms(queries)[:, None]
    distances += compute_squared_norms(references) if reference_norms is None else reference_norms
    return backend.xp.maximum(distances, 0, out=distances)


def compute_mean_distance(vectors: FloatArray, method: Method) -> float:
    """Return the mean distance between centred `vectors`, or 1 if all are equal. For L1 it is that of a sample."""
    if method in EUCLIDEAN_METHODS:
        return 2 * float(compute_squared_norms(vectors).mean()) or 1.0
    sample = vectors[:: math.ceil(len(vectors) / _MEAN_DISTANCE_SAMPLE_SIZE)]
    return float(compute_distances(sample, sample, method).mean()) or 1.0


def compute_kernel(distances: FloatArray, method: Method, gamma: float) -> FloatArray:
    """Return the SVM's kernel values for the result of `compute_distances`.

    Histogram intersection is (|a| + |b| - |a - b|) / 2 in the L1 norm, and a dot product is the same in the squared
    Euclidean norm. An SVM's intercept absorbs |a| + |b|, which leaves the negative distance.
    """
    scaled = distances * np.float32(-gamma)
    return get_backend(distances).xp.exp(scaled, out=scaled) if method == "rbf" else scaled
