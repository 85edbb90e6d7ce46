"""The test that rejects grains of taxa that were not in the training set.

Such a grain looks like pollen, so it is near the training grains overall. It is told apart in the few directions that
separate the known classes: those of a linear discriminant analysis.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuinvariants.classify.gram import compute_distances
from gpuinvariants.types import FloatArray, IntArray

STATISTIC_COUNT = 3

_RIDGE_PER_MEAN_VARIANCE = 2.0
_MIN_RELATIVE_EIGENVALUE = 1e-6
_MIN_SQUARED_DISTANCE = 1e-20
_CLASS_SPREAD_WEIGHT = 0.6  # below 1, since a class's spread in training predicts that of new grains only roughly
_CORE_RADIUS_PER_CLASS_GAP = 0.5


class OpenSetStatistics(NamedTuple):
    values: FloatArray
    """(n, statistics), each of which grows with the distance from the best class.

    They are the logarithms of the distance to the class's mean, of its ratio to the distance to the nearest other mean,
    and of the distance to the class's nearest training grain.
    """
    core_distances: FloatArray
    """(n,): the squared distance to the class's mean, which is at most 1 in the class's core."""


@dataclass(frozen=True, eq=False)
class OpenSetTest:
    """A linear rule on `OpenSetStatistics`, as host arrays.

    A grain in its class's core is always accepted. Well-separated classes thereby tolerate another slide or camera,
    which moves their grains by more than their spread in training, but by less than the gap between the classes.
    """

    projection: FloatArray
    """(features, dimensions): maps scaled features to discriminant coordinates."""
    class_means: FloatArray
    """(classes, dimensions), in those coordinates."""
    class_offsets: FloatArray
    """(classes, statistics): subtracted, so that a variable class gets more tolerance than a uniform one."""
    core_radius: float
    """In discriminant coordinates."""
    weights: FloatArray
    """(statistics,)."""
    limit: float
    """The largest weighted sum of the statistics that is accepted."""

    def compute_statistics(
        self, coordinates: FloatArray, neighbour_distances: FloatArray, best_class: IntArray
    ) -> OpenSetStatistics:
        """`neighbour_distances` are those to the nearest training grain of `best_class`."""
        squared_distances = compute_distances(coordinates, self.class_means, "linear")
        log_distances = np.log1p(squared_distances)
        is_best = best_class[:, None] == np.arange(len(self.class_means))
        to_best = log_distances[is_best]
        to_other = np.where(is_best, np.inf, log_distances).min(axis=1)
        to_neighbour = np.log(neighbour_distances + _MIN_SQUARED_DISTANCE)
        return OpenSetStatistics(
            values=np.stack([to_best, to_best - to_other, to_neighbour], axis=1) - self.class_offsets[best_class],
            core_distances=squared_distances[is_best] / np.float32(self.core_radius**2 + _MIN_SQUARED_DISTANCE),
        )

    def compute_novelty(self, statistics: OpenSetStatistics) -> FloatArray:
        """Return (n,), where 1 is the largest value that is accepted."""
        excess = statistics.values @ self.weights - np.float32(self.limit)
        novelty: FloatArray = np.minimum(np.exp(excess), statistics.core_distances)
        return novelty


class _Discriminant(NamedTuple):
    projection: FloatArray
    class_means: FloatArray


def _fit_discriminant(vectors: FloatArray, class_indices: IntArray, class_count: int) -> _Discriminant:
    """Whiten by the pooled within-class covariance plus a ridge, and project on the span of the class means."""
    means = np.stack([vectors[class_indices == index].mean(axis=0) for index in range(class_count)])
    centred_means = means - means.mean(axis=0)
    residuals = vectors - means[class_indices]

    # Woodbury's identity inverts the covariance through the Gram matrix, whose size is independent of the features.
    gram = (residuals @ residuals.T).astype(np.float64)
    ridge = _RIDGE_PER_MEAN_VARIANCE * np.trace(gram) / vectors.shape[1] or 1.0
    gram[np.diag_indices_from(gram)] += ridge
    dual = np.linalg.solve(gram, residuals @ centred_means.T).astype(np.float32)
    directions = centred_means.T - residuals.T @ dual

    eigenvalues, eigenvectors = np.linalg.eigh((centred_means @ directions).astype(np.float64))
    is_kept = eigenvalues > _MIN_RELATIVE_EIGENVALUE * abs(eigenvalues[-1])
    projection = directions @ (eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept]))
    # In these units, the training grains' mean squared distance from their class mean is 1.
    spread = ((residuals @ projection) ** 2).sum(axis=1).mean()
    projection = (projection / np.sqrt(spread or 1.0)).astype(np.float32)
    return _Discriminant(projection, means @ projection)


def fit_open_set_test(
    vectors: FloatArray, class_indices: IntArray, typical_neighbour_distances: FloatArray
) -> OpenSetTest:
    """Return the test for scaled host `vectors`. It accepts everything until its `weights` and `limit` are set."""
    class_count = len(typical_neighbour_distances)
    projection, class_means = _fit_discriminant(vectors, class_indices, class_count)
    squared_distances = ((vectors @ projection - class_means[class_indices]) ** 2).sum(axis=1)
    class_spreads = np.bincount(class_indices, squared_distances) / np.bincount(class_indices)
    offsets = [
        _CLASS_SPREAD_WEIGHT * np.log1p(class_spreads),
        np.zeros(class_count),
        _CLASS_SPREAD_WEIGHT * np.log(typical_neighbour_distances),
    ]
    squared_gaps = np.sort(compute_distances(class_means, class_means, "linear"), axis=1)[:, 1]
    return OpenSetTest(
        projection=projection,
        class_means=class_means,
        class_offsets=np.stack(offsets, axis=1).astype(np.float32),
        core_radius=_CORE_RADIUS_PER_CLASS_GAP * float(np.sqrt(np.median(squared_gaps))),
        weights=np.zeros(STATISTIC_COUNT, np.float32),
        limit=0.0,
    )
