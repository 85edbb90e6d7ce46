"""Standardization and weighting of features of different kinds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuinvariants.backend import get_backend
from gpuinvariants.types import FloatArray, IntArray

# The variance floor keeps a feature that is nearly constant in training from being amplified to unit variance.
_FLOOR_PER_MEDIAN_VARIANCE = 1e-3
_FLOOR_PER_SQUARED_MEAN = 1e-10
_MIN_VARIANCE = 1e-30
# A feature's weight is a power of its Fisher ratio: the variance between classes over the variance within them.
_FISHER_RATIO_RANGE = (0.01, 4)
_FISHER_RATIO_EXPONENT = 0.25
_MAX_STANDARD_DEVIATIONS = 6


@dataclass(frozen=True)
class FeatureBlock:
    """`size` consecutive related features, and their joint `weight` in the classifier's squared distance."""

    name: str
    size: int
    weight: float


class Scaling(NamedTuple):
    """The arguments of `scale_features`, each of shape (features,)."""

    centre: FloatArray
    scale: FloatArray
    limit: FloatArray


def scale_features(features: FloatArray, centre: FloatArray, scale: FloatArray, limit: FloatArray) -> FloatArray:
    """Return `(features - centre) * scale`, clipped to ±`limit` so that no single feature dominates a distance."""
    xp = get_backend(features).xp
    scaled = features - centre
    scaled *= scale
    xp.minimum(scaled, limit, out=scaled)
    return xp.maximum(scaled, -limit, out=scaled)


def _compute_between_class_variance(centred: FloatArray, class_indices: IntArray) -> FloatArray:
    membership = class_indices == np.unique(class_indices)[:, None]
    class_sizes = membership.sum(axis=1, keepdims=True).astype(np.float32)
    class_sums = membership.astype(np.float32) @ centred
    variance: FloatArray = (class_sums**2 / class_sizes).sum(axis=0) / len(centred)
    return variance


def fit_scaling(features: FloatArray, class_indices: IntArray, blocks: Sequence[FeatureBlock] | None) -> Scaling:
    """Standardize each feature, favour those that separate the classes, and give each block its weight.

    Without `blocks`, the features are only centred.
    """
    centre = features.mean(axis=0, dtype=np.float64).astype(np.float32)
    if blocks is None:
        return Scaling(centre, scale=np.ones_like(centre), limit=np.full_like(centre, np.inf))
    centred = features - centre
    variance = np.einsum("ij,ij->j", centred, centred) / len(features)
    between_variance = _compute_between_class_variance(centred, class_indices)
    within_variance = variance - between_variance

    weight = np.empty_like(centre)
    standard_deviation = np.empty_like(centre)
    block_ends = np.cumsum([block.size for block in blocks])
    for block, end in zip(blocks, block_ends, strict=True):
        columns = slice(end - block.size, end)
        variance_floor = (
            _FLOOR_PER_MEDIAN_VARIANCE * np.median(variance[columns])
            + _FLOOR_PER_SQUARED_MEAN * np.mean(centre[columns] ** 2)
            + _MIN_VARIANCE
        )
        standard_deviation[columns] = np.sqrt(variance[columns] + variance_floor)
        fisher_ratio = between_variance[columns] / (within_variance[columns] + variance_floor)
        fisher_ratio = np.clip(fisher_ratio, *_FISHER_RATIO_RANGE)
        weight[columns] = np.sqrt(block.weight / block.size) * fisher_ratio**_FISHER_RATIO_EXPONENT
    return Scaling(centre, scale=weight / standard_deviation, limit=_MAX_STANDARD_DEVIATIONS * weight)
