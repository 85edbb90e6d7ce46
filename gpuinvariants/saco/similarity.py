"""The sparse similarities between candidate patches, from which exemplars are selected."""

from dataclasses import dataclass

import numpy as np

from gpuinvariants.backend import get_backend
from gpuinvariants.classify.gram import compute_distances, compute_squared_norms
from gpuinvariants.errors import InputError
from gpuinvariants.types import FloatArray, IntArray

MAX_CANDIDATES = 1_000_000
_DISTANCES_PER_BATCH = 2**23


@dataclass(frozen=True, eq=False)
class SimilarityGraph:
    """A sparse similarity matrix with k entries per row. All other similarities are 0.

    Parameters
    ----------
    similarity : array of shape (n, k)
        How well each candidate represents each of its neighbours, from 0 to 1.
    neighbours : array of shape (n, k)
        The rows of those neighbours, with dtype int32.

    Examples
    --------
    >>> graph = gi.saco.SimilarityGraph(np.array([[1, 0.2], [1, 0.9]]), np.array([[0, 1], [1, 0]], np.int32))
    >>> gi.saco.select_exemplars(graph, count=1)
    array([1])
    """

    similarity: FloatArray
    neighbours: IntArray


def similarity_graph(features: FloatArray, neighbours: int = 64) -> SimilarityGraph:
    """Link each row to its nearest rows, with the similarity exp(-d² / mean d²) for the Euclidean distance d.

    The graph takes 8 bytes per edge, and building it another 130 MB.

    Parameters
    ----------
    features : array of shape (n, features)
        Up to 1,000,000 finite rows, on either backend.
    neighbours : int, default 64
        The number of edges per row, including the one to itself.

    Returns
    -------
    SimilarityGraph
        On the same backend.

    Examples
    --------
    >>> features = np.random.default_rng(0).normal(size=(100, 4))
    >>> gi.saco.similarity_graph(features, neighbours=5).similarity.shape
    (100, 5)
    """
    xp = get_backend(features).xp
    row_count = len(features)
    if features.ndim != 2 or not 0 < row_count <= MAX_CANDIDATES:
        raise InputError(f"features must be a matrix of 1 to {MAX_CANDIDATES:,} rows, not of shape {features.shape}.")
    if not bool(xp.isfinite(features).all()):
        raise InputError("features must be finite, but it contains NaN or infinity.")
    if neighbours < 1:
        raise InputError(f"neighbours must be at least 1, not {neighbours}.")

    centred = (features - features.mean(axis=0)).astype(np.float32, copy=False)
    squared_norms = compute_squared_norms(centred)
    neighbour_count = min(neighbours, row_count)
    squared_distances = xp.empty((row_count, neighbour_count), np.float32)
    neighbour_rows = xp.empty((row_count, neighbour_count), np.int32)
    batch_size = max(_DISTANCES_PER_BATCH // row_count, 1)
    for start in range(0, row_count, batch_size):
        rows = slice(start, start + batch_size)
        batch_distances = compute_distances(centred[rows], centred, "rbf", squared_norms)
        neighbour_rows[rows] = xp.argpartition(batch_distances, neighbour_count - 1, axis=1)[:, :neighbour_count]
        squared_distances[rows] = xp.take_along_axis(batch_distances, neighbour_rows[rows], axis=1)

    squared_distances /= -(squared_distances.mean() + np.float32(1e-30))
    return SimilarityGraph(xp.exp(squared_distances, out=squared_distances), neighbour_rows)
