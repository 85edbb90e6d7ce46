"""The limits of rejection, selected by cross-validation in which grains and whole classes are left out."""

from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from gpuinvariants.backend import Backend, to_host
from gpuinvariants.classify.classifier import UNKNOWN, Classifier
from gpuinvariants.classify.fitting import TrainingSet
from gpuinvariants.classify.open_set import STATISTIC_COUNT, OpenSetStatistics
from gpuinvariants.classify.rejection import FIXED_THRESHOLDS, fit_precision_threshold
from gpuinvariants.classify.settings import Training
from gpuinvariants.types import Array, BoolArray, FloatArray, IntArray, StringArray

# A classifier needs two classes after one is left out, and the limit is a quantile near 0.9.
_MIN_OPEN_SET_CLASS_COUNT = 3
_MIN_OPEN_SET_GRAIN_COUNT = 30

# The candidates, from the strictest to the most tolerant. The limits are in standard deviations of the known grains.
_CERTAINTY_THRESHOLDS = (0.0, -0.15, -0.3, -0.45, -0.6)
_OPEN_SET_LIMITS = np.arange(0.5, 20, 0.05)

_KNOWN_GRAIN_COST = 0.3
"""The cost of a fraction of the known grains lost or mislabelled, relative to that fraction of unseen ones accepted."""
_COST_TOLERANCE = 0.005
_MAX_REJECTED_FRACTION = 0.105
"""Of the known grains, unless more than that are misclassified."""
_FOLD_PESSIMISM = 0.18
"""Over the root of the class size: how much more a fold's classifier rejects than the final one."""
_MAX_LOST_FRACTION = 0.008
"""Of grains with a right `best_label`, times (classes - 2)²: few classes say little about an unseen one."""
_LOG_NOVELTY_PER_DEVIATION = 0.25
_MIN_DEVIATION = 1e-3


class FitFunction(Protocol):
    def __call__(self, training_set: TrainingSet, *, open_set: bool) -> Classifier: ...


class _Outcomes(NamedTuple):
    """What classifiers made of n grains that they were not trained on."""

    rows: IntArray
    best_label: StringArray
    certainty: FloatArray
    is_within_reach: BoolArray
    statistics: FloatArray
    """(n, statistics), of the `OpenSetTest`."""
    core_distances: FloatArray

    def select(self, indices: BoolArray | IntArray) -> _Outcomes:
        columns: list[Array] = [values[indices] for values in self]
        return _Outcomes(*columns)


class OpenSetRule(NamedTuple):
    weights: FloatArray
    limit: float


class Calibration(NamedTuple):
    """The limits, and the out-of-fold labels that they give the sample's grains."""

    threshold: float
    open_set_rule: OpenSetRule | None
    label: StringArray
    best_label: StringArray

    def apply(self, classifier: Classifier) -> Classifier:
        test = classifier.open_set_test
        if test and self.open_set_rule:
            test = replace(test, weights=self.open_set_rule.weights, limit=self.open_set_rule.limit)
        return replace(classifier, threshold=self.threshold, open_set_test=test)


def _test_classifier(classifier: Classifier, sample: TrainingSet, rows: IntArray, backend: Backend) -> _Outcomes:
    decisions, distances = to_host(*classifier.compute_scores(backend.transfer_array(sample.features[rows])))
    prediction = classifier.decide(decisions, distances)
    best_class = prediction.decisions.argmax(axis=1)
    statistics = OpenSetStatistics(np.zeros((len(rows), STATISTIC_COUNT)), np.zeros(len(rows)))
    if test := classifier.open_set_test:
        class_distances, coordinates = np.hsplit(distances, [len(classifier.classes)])
        statistics = test.compute_statistics(coordinates, class_distances[np.arange(len(rows)), best_class], best_class)
    return _Outcomes(rows, prediction.best_label, prediction.certainty, prediction.novelty <= 1, *statistics)


def _concatenate_outcomes(outcomes: list[_Outcomes]) -> _Outcomes:
    return _Outcomes(*map(np.concatenate, zip(*outcomes, strict=True)))


def _test_held_out_grains(
    sample: TrainingSet, folds: IntArray, fit: FitFunction, backend: Backend, *, open_set: bool
) -> _Outcomes:
    """Return the outcome of each grain, in the sample's order."""
    fold_outcomes = []
    for fold in np.unique(folds):
        classifier = fit(sample.select_rows(np.flatnonzero(folds != fold)), open_set=open_set)
        fold_outcomes.append(_test_classifier(classifier, sample, np.flatnonzero(folds == fold), backend))
    outcomes = _concatenate_outcomes(fold_outcomes)
    return outcomes.select(np.argsort(outcomes.rows))


def _test_held_out_classes(
    sample: TrainingSet, folds: IntArray, fit: FitFunction, backend: Backend
) -> tuple[_Outcomes, _Outcomes]:
    """Leave out a share of the classes with each fold. Return the outcomes of the known and of the unseen grains."""
    fold_values = np.unique(folds)
    class_count = len(sample.class_names)
    share_count = min(class_count, max(len(fold_values), _MIN_OPEN_SET_CLASS_COUNT))
    class_shares = np.random.default_rng(0).permutation(class_count) % share_count
    known = []
    unseen = []
    for share in range(share_count):
        is_unseen = class_shares[sample.class_indices] == share
        is_test = folds == fold_values[share % len(fold_values)]
        classifier = fit(sample.select_rows(np.flatnonzero(~is_unseen & ~is_test)), open_set=True)
        rows = np.flatnonzero(is_unseen | is_test)
        outcomes = _test_classifier(classifier, sample, rows, backend)
        known.append(outcomes.select(~is_unseen[rows]))
        unseen.append(outcomes.select(is_unseen[rows]))
    return _concatenate_outcomes(known), _concatenate_outcomes(unseen)


def _fit_standardization(statistics: FloatArray) -> tuple[FloatArray, float]:
    """Return the weights that give the statistics equal shares of a sum of unit variance, and that sum's mean."""
    weights = 1 / np.maximum(statistics.std(axis=0), _MIN_DEVIATION)
    weights /= max(float((statistics @ weights).std()), 1.0)
    return weights, float((statistics @ weights).mean())


def _compute_acceptance(outcomes: _Outcomes, reference: _Outcomes, thresholds: FloatArray) -> BoolArray:
    """Return (thresholds, limits, n), with the statistics standardized on the known grains in `reference`."""
    weights, mean = _fit_standardization(reference.statistics)
    is_within_limit = outcomes.statistics @ weights - mean <= _OPEN_SET_LIMITS[:, None]
    is_within_limit |= outcomes.core_distances <= 1
    is_certain = outcomes.certainty > thresholds[:, None]
    is_accepted: BoolArray = (is_certain & outcomes.is_within_reach)[:, None] & is_within_limit
    return is_accepted


def _select_limits(
    is_accepted: BoolArray, is_correct: BoolArray, class_indices: IntArray, unseen_accepted_fractions: FloatArray
) -> tuple[int, int]:
    """Return the indices of the certainty threshold and of the open-set limit with the lowest cost.

    `is_accepted` is (thresholds, limits, n) for the held-out grains. Among nearly equal costs the most tolerant limit
    is selected, since another slide's grains differ more from the training grains than held-out ones do.
    """
    class_sizes = np.bincount(class_indices)
    grain_weights = 1 / (len(class_sizes) * class_sizes[class_indices])  # a small class must not bear all rejection
    rejected_fractions = ~is_accepted @ grain_weights
    lost_fractions = (~is_accepted & is_correct) @ grain_weights
    corrected_fractions = rejected_fractions - lost_fractions
    costs = unseen_accepted_fractions + _KNOWN_GRAIN_COST * (lost_fractions - corrected_fractions)

    error_rate = ~is_correct @ grain_weights
    max_rejected_fraction = _MAX_REJECTED_FRACTION + _FOLD_PESSIMISM / np.sqrt(class_sizes.mean())
    costs[rejected_fractions > max(max_rejected_fraction, error_rate, rejected_fractions.min())] = np.inf
    max_lost_fraction = lost_fractions.min() + _MAX_LOST_FRACTION * (len(class_sizes) - 2) ** 2
    costs[lost_fractions > max_lost_fraction] = np.inf
    limit_index = int(np.flatnonzero(costs.min(axis=0) <= costs.min() + _COST_TOLERANCE)[-1])
    return int(costs[:, limit_index].argmin()), limit_index


def calibrate_rejection(
    sample: TrainingSet, folds: IntArray, fit: FitFunction, settings: Training, backend: Backend
) -> Calibration:
    """Select the limits for `settings.prefer`. Each class of `sample` must lie in at least two `folds`."""
    open_set = (
        settings.prefer != "recall"
        and len(sample.class_names) >= _MIN_OPEN_SET_CLASS_COUNT
        and len(folds) >= _MIN_OPEN_SET_GRAIN_COUNT
    )
    held_out = _test_held_out_grains(sample, folds, fit, backend, open_set=open_set)
    is_correct = held_out.best_label == sample.class_names[sample.class_indices]
    threshold = FIXED_THRESHOLDS.get(settings.prefer)
    if threshold is None:
        threshold = fit_precision_threshold(held_out.certainty, is_correct, settings.precision)

    open_set_rule = None
    is_accepted = held_out.is_within_reach & (held_out.certainty > threshold)
    if open_set:
        thresholds = np.array(_CERTAINTY_THRESHOLDS if settings.prefer == "balanced" else [threshold])
        known, unseen = _test_held_out_classes(sample, folds, fit, backend)
        acceptance = _compute_acceptance(held_out, held_out, thresholds)
        unseen_fractions = _compute_acceptance(unseen, known, thresholds).mean(axis=2)
        threshold_index, limit_index = _select_limits(acceptance, is_correct, sample.class_indices, unseen_fractions)
        threshold = float(thresholds[threshold_index])
        is_accepted = acceptance[threshold_index, limit_index]
        weights, mean = _fit_standardization(held_out.statistics)
        open_set_rule = OpenSetRule(
            weights=(_LOG_NOVELTY_PER_DEVIATION * weights).astype(np.float32),
            limit=_LOG_NOVELTY_PER_DEVIATION * (mean + float(_OPEN_SET_LIMITS[limit_index])),
        )
    label = np.where(is_accepted, held_out.best_label, UNKNOWN)
    return Calibration(threshold, open_set_rule, label, held_out.best_label)
