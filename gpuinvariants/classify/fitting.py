"""Fitting one classifier with given hyperparameters: the scaling, the SVMs and the references for rejection."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuinvariants.backend import Backend, to_host
from gpuinvariants.classify.classifier import Classifier
from gpuinvariants.classify.folds import sample_rows_by_class
from gpuinvariants.classify.gram import compute_mean_distance
from gpuinvariants.classify.open_set import fit_open_set_test
from gpuinvariants.classify.rejection import compute_reach, measure_neighbour_distances
from gpuinvariants.classify.scaling import FeatureBlock, fit_scaling, scale_features
from gpuinvariants.classify.search import Hyperparameters
from gpuinvariants.classify.settings import Method
from gpuinvariants.classify.svm import compute_class_costs, train_svm
from gpuinvariants.types import FloatArray, IntArray, StringArray

_REFERENCE_GRAINS_PER_CLASS = 50
_DISCRIMINANT_SAMPLE_SIZE = 1200


class TrainingSet(NamedTuple):
    """Validated input, on the host."""

    features: FloatArray
    class_indices: IntArray
    class_names: StringArray
    blocks: Sequence[FeatureBlock] | None

    def select_rows(self, rows: IntArray) -> TrainingSet:
        """Return a subset, whose classes are renumbered if some have no row in it."""
        present_classes, class_indices = np.unique(self.class_indices[rows], return_inverse=True)
        return TrainingSet(self.features[rows], class_indices, self.class_names[present_classes], self.blocks)


def _find_class_starts(sorted_classes: IntArray, class_count: int) -> tuple[int, ...]:
    return tuple(np.searchsorted(sorted_classes, np.arange(class_count + 1)).tolist())


def _fit_coefficients(
    vectors: FloatArray, sorted_classes: IntArray, *, class_count: int, method: Method, gamma: float, cost: float
) -> tuple[IntArray, FloatArray, FloatArray]:
    """Return the rows of `vectors` that the classifier stores, their coefficients, and the intercepts."""
    coefficients = np.zeros((len(vectors), class_count), np.float32)
    if method == "nearest":
        return np.arange(len(vectors)), coefficients, np.zeros(class_count, np.float32)
    costs = compute_class_costs(sorted_classes, cost)
    solution = train_svm(vectors, sorted_classes, class_count=class_count, costs=costs, method=method, gamma=gamma)
    coefficients[solution.support_rows] = solution.coefficients
    # Support vectors lie at a class's boundary, so novelty also needs grains from its interior.
    reference_rows = [
        np.linspace(start, stop - 1, _REFERENCE_GRAINS_PER_CLASS).astype(int)
        for start, stop in itertools.pairwise(_find_class_starts(sorted_classes, class_count))
    ]
    stored_rows = np.union1d(solution.support_rows, np.concatenate(reference_rows))
    return stored_rows, coefficients[stored_rows], solution.intercepts


def fit_with_hyperparameters(
    training_set: TrainingSet, method: Method, hyperparameters: Hyperparameters, backend: Backend, *, open_set: bool
) -> Classifier:
    """Return a classifier with a certainty threshold of 0, and with `open_set` an uncalibrated `OpenSetTest`."""
    features, class_indices, class_names, blocks = training_set
    order = np.argsort(class_indices, kind="stable")
    sorted_classes = class_indices[order]
    scaling = fit_scaling(features, class_indices, blocks)
    vectors = backend.transfer_array(scale_features(features[order], *scaling))
    mean_distance = compute_mean_distance(vectors, method)
    gamma = hyperparameters.width / mean_distance
    stored_rows, coefficients, intercepts = _fit_coefficients(
        vectors,
        sorted_classes,
        class_count=len(class_names),
        method=method,
        gamma=gamma,
        cost=hyperparameters.cost,
    )
    neighbour_distances = measure_neighbour_distances(vectors, sorted_classes, stored_rows, method, mean_distance)
    open_set_test = None
    if open_set:
        rows = sample_rows_by_class(sorted_classes, _DISCRIMINANT_SAMPLE_SIZE)
        (sampled_vectors,) = to_host(vectors[backend.transfer_array(rows)])
        open_set_test = fit_open_set_test(sampled_vectors, sorted_classes[rows], neighbour_distances.median)
    return Classifier(
        classes=tuple(class_names.tolist()),
        method=method,
        gamma=gamma,
        threshold=0.0,
        starts=_find_class_starts(sorted_classes[stored_rows], len(class_names)),
        centre=scaling.centre,
        scale=scaling.scale,
        limit=scaling.limit,
        vectors=to_host(vectors[backend.transfer_array(stored_rows)])[0],
        coefficients=coefficients,
        intercepts=intercepts,
        reach=compute_reach(neighbour_distances.upper_quantile, mean_distance, method),
        open_set_test=open_set_test,
    )
