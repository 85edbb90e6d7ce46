"""Fitting a classifier: its input's validation, the hyperparameter search and the calibration of rejection."""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuinvariants.backend import Backend, choose_backend, get_backend, to_host
from gpuinvariants.classify.calibration import calibrate_rejection
from gpuinvariants.classify.classifier import UNKNOWN, Classifier
from gpuinvariants.classify.fitting import TrainingSet, fit_with_hyperparameters
from gpuinvariants.classify.folds import assign_training_folds, sample_rows_by_class
from gpuinvariants.classify.gram import compute_squared_norms
from gpuinvariants.classify.rejection import FIXED_THRESHOLDS
from gpuinvariants.classify.scaling import FeatureBlock
from gpuinvariants.classify.search import Hyperparameters, search_hyperparameters
from gpuinvariants.classify.settings import Training
from gpuinvariants.errors import InputError
from gpuinvariants.types import Array, BackendChoice, FloatArray, IntArray, StringArray

MIN_CLASS_SIZE = 2

_DEFAULT_SETTINGS = Training()
_SAMPLE_SIZE = 2400  # for cross-validation


class HeldOutLabels(NamedTuple):
    """The out-of-fold `label` and `best_label` of the training `rows`, which are a sample if classes are large."""

    rows: IntArray
    label: StringArray
    best_label: StringArray


def check_classes(labels: Sequence[str] | Array) -> None:
    """Raise `InputError` for classes that are too few, too small, or ambiguously named."""
    class_sizes = Counter(map(str, labels))
    spellings: dict[str, str] = {}
    for name, size in sorted(class_sizes.items()):
        first_spelling = spellings.setdefault(name.casefold(), name)
        if first_spelling != name:
            raise InputError(
                f"The classes {first_spelling!r} and {name!r} differ only in letter case. Merge them, or rename one."
            )
        if name.casefold() == UNKNOWN:
            raise InputError(
                f"A class cannot be called {name!r}, which is the label of rejected grains. Rename or remove it."
            )
        if size < MIN_CLASS_SIZE:
            raise InputError(f"The class {name!r} has only one grain. Add more (20 is a good start), or remove it.")
    if len(class_sizes) < 2:
        raise InputError(
            f"Training needs at least two classes, and has {sorted(class_sizes)}. Put each in a subdirectory."
        )


def _check_features(features: FloatArray, label_count: int) -> None:
    if features.ndim != 2 or len(features) != label_count:
        raise InputError(
            f"features must have a row for each of the {label_count} labels, not the shape {features.shape}."
        )
    invalid_rows = np.flatnonzero(~np.isfinite(compute_squared_norms(features)))
    if len(invalid_rows):
        raise InputError(f"features must be finite in float32, and row {invalid_rows[0]} is not.")


def prepare_training_set(
    features: Array,
    labels: Sequence[str] | Array,
    groups: Sequence[str] | Array | None,
    blocks: Sequence[FeatureBlock] | None,
) -> TrainingSet:
    check_classes(labels)
    features = to_host(features)[0].astype(np.float32, copy=False)
    _check_features(features, len(labels))
    if groups is not None and len(groups) != len(labels):
        raise InputError(f"groups must have a value for each of the {len(labels)} labels, not {len(groups)} values.")
    class_names, class_indices = np.unique(np.asarray(labels, str), return_inverse=True)
    return TrainingSet(features, class_indices, class_names, blocks)


def fit_classifier(
    features: Array,
    labels: Sequence[str] | Array,
    groups: Sequence[str] | Array | None = None,
    blocks: Sequence[FeatureBlock] | None = None,
    settings: Training = _DEFAULT_SETTINGS,
    backend: BackendChoice | Backend | None = None,
) -> Classifier:
    """Train a classifier on any features.

    Parameters
    ----------
    features : array of shape (n, features)
        Finite values, on either backend.
    labels : sequence of str, length n
        Each grain's class. There must be at least two classes, of at least two grains each.
    groups : sequence, length n, optional
        Each grain's slide or sample. The hyperparameter search keeps a group in one fold.
    blocks : sequence of FeatureBlock, optional
        A descriptor's feature blocks, by which the features are standardized and weighted. By default they are only
        centred.
    settings : Training, optional
        The method, its hyperparameters and the rejection rule. With both `width` and `cost`, nothing is
        cross-validated unless `prefer` is "precision", so the test for unseen classes is omitted.
    backend : {"auto", "cuda", "cpu"}, optional
        Where to compute. By default the backend of `features`.

    Returns
    -------
    Classifier
        Host arrays, which predict on either backend.

    Examples
    --------
    >>> labels = np.repeat(["small", "large"], 20)
    >>> features = np.random.default_rng(0).normal(size=(40, 3)) + 8 * (labels == "large")[:, None]
    >>> classifier = gi.fit_classifier(features, labels, backend="cpu")
    >>> classifier.predict(np.array([[0, 0, 0], [8, 8, 8]])).label.tolist()
    ['small', 'large']
    """
    backend = get_backend(features) if backend is None else choose_backend(backend)
    if settings.width is None or settings.cost is None or settings.prefer == "precision":
        return fit_validated_classifier(features, labels, groups, blocks=blocks, settings=settings, backend=backend)[0]
    training_set = prepare_training_set(features, labels, groups, blocks)
    hyperparameters = Hyperparameters(settings.width, settings.cost)
    classifier = fit_with_hyperparameters(training_set, settings.method, hyperparameters, backend, open_set=False)
    return replace(classifier, threshold=FIXED_THRESHOLDS[settings.prefer])


def fit_validated_classifier(
    features: Array,
    labels: Sequence[str] | Array,
    groups: Sequence[str] | Array | None,
    *,
    blocks: Sequence[FeatureBlock] | None,
    settings: Training,
    backend: Backend,
) -> tuple[Classifier, HeldOutLabels]:
    """As `fit_classifier`, but always cross-validate, and also return the labels that this gave the training grains."""
    training_set = prepare_training_set(features, labels, groups, blocks)
    rows = sample_rows_by_class(training_set.class_indices, _SAMPLE_SIZE)
    sample = training_set.select_rows(rows)
    folds = assign_training_folds(sample.class_indices, None if groups is None else np.asarray(groups)[rows])
    hyperparameters = search_hyperparameters(
        sample.features, sample.class_indices, folds=folds, blocks=blocks, settings=settings, backend=backend
    )
    fit = functools.partial(
        fit_with_hyperparameters, method=settings.method, hyperparameters=hyperparameters, backend=backend
    )
    calibration = calibrate_rejection(sample, folds, fit, settings, backend)
    classifier = calibration.apply(fit(training_set, open_set=calibration.open_set_rule is not None))
    return classifier, HeldOutLabels(rows, calibration.label, calibration.best_label)
