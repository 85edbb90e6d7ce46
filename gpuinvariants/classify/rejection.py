"""The limits on certainty and novelty beyond which a particle is rejected."""

import math
from typing import NamedTuple

import numpy as np

from gpuinvariants.backend import get_backend, to_host
from gpuinvariants.classify.gram import EUCLIDEAN_METHODS, compute_distances
from gpuinvariants.classify.settings import Method, Preference
from gpuinvariants.errors import InputError
from gpuinvariants.types import BoolArray, FloatArray, IntArray

FIXED_THRESHOLDS: dict[Preference, float] = {"balanced": 0.0, "recall": -1e30}
"""The certainty thresholds that need no cross-validation."""

_THRESHOLD_OFFSET = 1e-6  # the comparison with the threshold is strict
_NEIGHBOUR_SAMPLE_SIZE = 500
_NEIGHBOUR_QUANTILE = 0.9
_MIN_NEIGHBOUR_DISTANCE = 0.01  # of the mean distance
# Factors of lengths, which are squared for the Euclidean methods.
_REACH_PER_MEAN_DISTANCE = 0.87
_MIN_REACH_PER_NEIGHBOUR_DISTANCE = 1.16
_MAX_REACH_PER_NEIGHBOUR_DISTANCE = 2.0


def fit_precision_threshold(certainty: FloatArray, is_correct: BoolArray, target_precision: float) -> float:
    """Return the lowest non-negative certainty threshold at which out-of-fold labels reach the precision."""
    order = np.argsort(-certainty)
    precision = np.cumsum(is_correct[order]) / np.arange(1, len(order) + 1)
    sufficient_ranks = np.flatnonzero(precision >= target_precision)
    if not len(sufficient_ranks):
        raise InputError(
            f"No threshold reaches a precision of {target_precision}. "
            "Lower precision (--precision), or label more grains."
        )
    return max(0.0, float(certainty[order[sufficient_ranks[-1]]]) - _THRESHOLD_OFFSET)


class NeighbourDistances(NamedTuple):
    """For each class, statistics of its grains' distances to the nearest other one that the classifier stores."""

    median: FloatArray
    upper_quantile: FloatArray


def measure_neighbour_distances(
    vectors: FloatArray, class_indices: IntArray, stored_rows: IntArray, method: Method, mean_distance: float
) -> NeighbourDistances:
    """A class of a single grain, as in a fold of a small training set, gets `mean_distance`."""
    backend = get_backend(vectors)
    quantiles = []
    for class_index in range(class_indices.max() + 1):
        member_rows = np.flatnonzero(class_indices == class_index)
        query_rows = member_rows[:: math.ceil(len(member_rows) / _NEIGHBOUR_SAMPLE_SIZE)]
        reference_rows = stored_rows[class_indices[stored_rows] == class_index]
        queries = vectors[backend.transfer_array(query_rows)]
        references = vectors[backend.transfer_array(reference_rows)]
        (distances,) = to_host(compute_distances(queries, references, method))
        nearest = np.where(query_rows[:, None] == reference_rows, np.inf, distances).min(axis=1)
        nearest = np.where(np.isfinite(nearest), nearest, mean_distance)
        quantiles.append(np.quantile(nearest, [0.5, _NEIGHBOUR_QUANTILE]))
    return NeighbourDistances(*np.maximum(quantiles, _MIN_NEIGHBOUR_DISTANCE * mean_distance).T)


def compute_reach(upper_quantiles: FloatArray, mean_distance: float, method: Method) -> FloatArray:
    """Return each class's novelty limit: a multiple of its `NeighbourDistances.upper_quantile`."""
    # A small sample can underestimate the spread of its class, so no class gets less than the median of all.
    neighbour_distances = np.maximum(upper_quantiles, np.median(upper_quantiles))
    # Compact classes of clean grains get the largest factor, which admits dirt and neighbours. Classes that fill the
    # feature space get the smallest.
    exponent = 2 if method in EUCLIDEAN_METHODS else 1
    reach: FloatArray = np.clip(
        _REACH_PER_MEAN_DISTANCE**exponent * mean_distance,
        _MIN_REACH_PER_NEIGHBOUR_DISTANCE**exponent * neighbour_distances,
        _MAX_REACH_PER_NEIGHBOUR_DISTANCE**exponent * neighbour_distances,
    )
    return reach.astype(np.float32)
