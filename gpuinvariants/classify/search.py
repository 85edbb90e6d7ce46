"""The selection of the kernel width and the cost by cross-validation."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuinvariants.backend import Backend, to_host
from gpuinvariants.classify.gram import compute_distances, compute_kernel, compute_mean_distance
from gpuinvariants.classify.scaling import FeatureBlock, fit_scaling, scale_features
from gpuinvariants.classify.settings import Method, Training
from gpuinvariants.classify.svm import compute_class_costs, solve_one_vs_rest
from gpuinvariants.types import FloatArray, IntArray

# The first candidate whose score is within the tolerance of the best is selected.
_CANDIDATE_WIDTHS: dict[Method, tuple[float, ...]] = {
    "rbf": (0.3, 0.1, 1.0),
    "linear": (0.3,),
    "intersection": (1.0,),
    "nearest": (1.0,),
}
_CANDIDATE_COSTS = (10.0, 3.0, 50.0)
_SCORE_TOLERANCE = 0.001
_SCORE_STEEPNESS = 3


class Hyperparameters(NamedTuple):
    width: float
    cost: float


def _list_candidates(settings: Training) -> list[Hyperparameters]:
    widths = _CANDIDATE_WIDTHS[settings.method] if settings.width is None else (settings.width,)
    costs = _CANDIDATE_COSTS if settings.cost is None else (settings.cost,)
    if settings.method == "nearest":
        costs = costs[:1]  # the cost has no effect
    return [Hyperparameters(width, cost) for width, cost in itertools.product(widths, costs)]


def _compute_out_of_fold_decisions(
    features: FloatArray,
    class_indices: IntArray,
    *,
    folds: IntArray,
    blocks: Sequence[FeatureBlock] | None,
    settings: Training,
    backend: Backend,
) -> dict[Hyperparameters, FloatArray]:
    """Return, for each candidate, every grain's decision values from a classifier trained on the other folds."""
    method = settings.method
    class_count = int(class_indices.max()) + 1
    decisions_by_candidate: dict[Hyperparameters, FloatArray] = {
        candidate: np.full((len(features), class_count), -1, np.float32) for candidate in _list_candidates(settings)
    }
    for fold in np.unique(folds):
        is_test = folds == fold
        is_training = ~is_test
        training_classes = class_indices[is_training]
        scaling = fit_scaling(features[is_training], training_classes, blocks)
        vectors = backend.transfer_array(scale_features(features, *scaling))
        training_vectors = vectors[backend.transfer_array(np.flatnonzero(is_training))]
        (distances,) = to_host(compute_distances(vectors, training_vectors, method))
        distances = distances / np.float32(compute_mean_distance(training_vectors, method))

        for candidate, decisions in decisions_by_candidate.items():
            gram = compute_kernel(distances, method, candidate.width)
            costs = compute_class_costs(training_classes, candidate.cost)
            coefficients, intercepts = solve_one_vs_rest(
                backend.transfer_array(gram[is_training]), training_classes, class_count, costs
            )
            decisions[is_test] = gram[is_test] @ coefficients + intercepts
    return decisions_by_candidate


def _compute_soft_accuracy(decisions: FloatArray, class_indices: IntArray) -> float:
    """Return the accuracy with a sigmoid in place of the step, which makes it less sensitive to a single grain."""
    is_true_class = class_indices[:, None] == np.arange(decisions.shape[1])
    margins = decisions[is_true_class] - np.where(is_true_class, -np.inf, decisions).max(axis=1)
    return float(np.mean(0.5 + 0.5 * np.tanh(_SCORE_STEEPNESS * margins)))


def search_hyperparameters(
    features: FloatArray,
    class_indices: IntArray,
    *,
    folds: IntArray,
    blocks: Sequence[FeatureBlock] | None,
    settings: Training,
    backend: Backend,
) -> Hyperparameters:
    """Cross-validate the candidates that `settings` leaves open on the host `features`, and return the best."""
    candidates = _list_candidates(settings)
    if len(candidates) == 1:
        return candidates[0]
    decisions_by_candidate = _compute_out_of_fold_decisions(
        features, class_indices, folds=folds, blocks=blocks, settings=settings, backend=backend
    )
    scores = np.array(
        [_compute_soft_accuracy(decisions_by_candidate[candidate], class_indices) for candidate in candidates]
    )
    return candidates[np.argmax(scores >= scores.max() - _SCORE_TOLERANCE)]
