"""The accuracy of a training procedure, with each slide or sample held out in turn."""

import itertools
import logging
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuinvariants.backend import choose_backend
from gpuinvariants.classify.classifier import Prediction
from gpuinvariants.classify.metrics import EvaluationSummary
from gpuinvariants.classify.settings import Training
from gpuinvariants.classify.training import MIN_CLASS_SIZE, check_classes, fit_classifier
from gpuinvariants.defaults import DEFAULT_FOLD_COUNT
from gpuinvariants.descriptors.base import Descriptor
from gpuinvariants.descriptors.registry import DEFAULT_KIND
from gpuinvariants.docstrings import document_shared_parameters
from gpuinvariants.errors import InputError
from gpuinvariants.io.discovery import InputPaths
from gpuinvariants.io.images import Reading
from gpuinvariants.io.outputs import EVALUATION_REPORT, check_output_file
from gpuinvariants.learning.evaluation import Evaluation
from gpuinvariants.learning.extraction import BatchRunner, extract_features, fit_descriptor, resolve_descriptor
from gpuinvariants.learning.field_evaluation import detect_in_fields, match_fields
from gpuinvariants.learning.folds import Folds, assign_field_folds, assign_grain_folds
from gpuinvariants.learning.labelled_dataset import get_labels_and_groups
from gpuinvariants.learning.labelled_inputs import LabelledInputs, open_labelled_inputs, validate_ignored_classes
from gpuinvariants.learning.scoring import Detections
from gpuinvariants.learning.training import fit_model
from gpuinvariants.types import BackendChoice, BoolArray, FilePath, IntArray, Mode, StringArray, VoxelSize

log = logging.getLogger(__name__)


class _FoldPrediction(NamedTuple):
    rows: IntArray
    classes: Sequence[str]
    """The names of the columns of `prediction.decisions`."""
    prediction: Prediction


def _merge_predictions(fold_predictions: Sequence[_FoldPrediction], classes: Sequence[str]) -> Prediction:
    """Return the predictions in the order of the rows. A class that a fold's model lacks has the lowest decision."""
    predictions = []
    for rows, fold_classes, prediction in fold_predictions:
        decisions = np.full((len(rows), len(classes)), -np.inf)
        for column, name in enumerate(classes):
            if name in fold_classes:
                decisions[:, column] = prediction.decisions[:, fold_classes.index(name)]
        predictions.append(replace(prediction, decisions=decisions))
    order = np.argsort(np.concatenate([fold_prediction.rows for fold_prediction in fold_predictions]))
    names = [field.name for field in fields(Prediction)]
    return Prediction(**{name: np.concatenate([getattr(item, name) for item in predictions])[order] for name in names})


def _select_training_rows(labels: StringArray, is_held_out: BoolArray) -> IntArray:
    """Return the rows that are not held out, without those of classes that have too few such rows."""
    names, sizes = np.unique(labels[~is_held_out], return_counts=True)
    return np.flatnonzero(~is_held_out & np.isin(labels, names[sizes >= MIN_CLASS_SIZE]))


def _describe_method(folds: Folds) -> str:
    return f"{len(folds.list_folds())}-fold cross-validation over {folds.group_count} groups"


def _cross_validate_grains(
    inputs: LabelledInputs,
    kind: str | Descriptor,
    mode: Mode | None,
    fold_count: int,
    settings: Training | None,
    runner: BatchRunner,
) -> Evaluation:
    """Classify each grain with a classifier, and a supervised descriptor, that were fitted to the other folds."""
    dataset = inputs.grains
    labels, groups = get_labels_and_groups(dataset)
    check_classes(labels)
    folds = assign_grain_folds(dataset, fold_count)
    descriptor = resolve_descriptor(dataset, kind, mode, runner.threads)
    shared_features = None if descriptor.supervised else extract_features(dataset, descriptor, runner)[0]
    fold_predictions = []
    for fold in folds.list_folds():
        training_rows = _select_training_rows(labels, is_held_out=folds.grain_folds == fold)
        test_rows = np.flatnonzero(folds.grain_folds == fold)
        check_classes(labels[training_rows])
        if shared_features is None:
            fitted_descriptor, training_features, _ = fit_descriptor(
                dataset.select_rows(training_rows), descriptor, labels[training_rows], runner
            )
            test_features, _ = extract_features(dataset.select_rows(test_rows), fitted_descriptor, runner)
        else:
            training_features = shared_features[training_rows]
            test_features = shared_features[test_rows]
        classifier = fit_classifier(
            training_features,
            labels[training_rows],
            groups[training_rows],
            blocks=descriptor.blocks(training_features.shape[1]),
            settings=settings or Training(descriptor.method),
            backend=runner.backend,
        )
        fold_predictions.append(_FoldPrediction(test_rows, classifier.classes, classifier.predict(test_features)))

    classes = np.unique(labels).tolist()
    return Evaluation(
        inputs=inputs,
        method=_describe_method(folds),
        mode=descriptor.mode,
        classes=classes,
        prediction=_merge_predictions(fold_predictions, classes),
        field_matches=None,
    )


def _select_inputs(inputs: LabelledInputs, has_grain: BoolArray, has_field: BoolArray) -> LabelledInputs:
    examples = list(itertools.compress(inputs.grains.examples, has_grain))
    grains = replace(inputs.grains, examples=examples, headers=[])
    return replace(inputs, fields=list(itertools.compress(inputs.fields, has_field)), grains=grains)


def _cross_validate_fields(
    inputs: LabelledInputs,
    kind: str | Descriptor,
    mode: Mode | None,
    fold_count: int,
    settings: Training | None,
    runner: BatchRunner,
) -> Evaluation:
    """Analyse each field, and classify each grain, with a whole model that was trained on the other folds."""
    folds = assign_field_folds(inputs, fold_count)
    fold_predictions = []
    detections_by_row: dict[int, Detections] = {}
    for number, fold in enumerate(folds.list_folds(), start=1):
        log.info("Fold %d of %d.", number, len(folds.list_folds()))
        is_test_grain = folds.grain_folds == fold
        is_test_field = folds.field_folds == fold
        training_inputs = _select_inputs(inputs, ~is_test_grain, ~is_test_field).drop_field_grains()
        model = fit_model(training_inputs, kind=kind, mode=mode, settings=settings, runner=runner)

        test_inputs = _select_inputs(inputs, is_test_grain, is_test_field)
        detections = detect_in_fields(model, test_inputs.fields, inputs.reading, runner)
        detections_by_row.update(zip(np.flatnonzero(is_test_field).tolist(), detections, strict=True))
        if is_test_grain.any():
            prediction = runner.predict(test_inputs.grains, model)
            test_rows = np.flatnonzero(is_test_grain)
            fold_predictions.append(_FoldPrediction(test_rows, model.classes, prediction))

    classes = sorted({example.label for example in inputs.grains.examples})
    all_detections = [detections_by_row[row] for row in range(len(inputs.fields))]
    if fold_predictions:
        inputs.grains.load_headers_for_model(model)  # fixes the unit in which the report reads them
    return Evaluation(
        inputs=inputs,
        method=_describe_method(folds),
        mode=model.mode,
        classes=classes,
        prediction=_merge_predictions(fold_predictions, classes) if fold_predictions else None,
        field_matches=match_fields(inputs.fields, all_detections, model, inputs.ignored_classes),
    )


def _drop_inseparable_fields(inputs: LabelledInputs) -> LabelledInputs:
    """If the only fields are the complete ones of a single stack or sample, keep just the grains of the results."""
    groups = {field.group for field in inputs.fields}
    if len(groups) != 1 or len(inputs.fields) != len(inputs.grains.complete_fields):
        return inputs
    log.warning("All complete fields are in %s, so none can be held out. Only classification is tested.", *groups)
    return replace(inputs, fields=[])


@document_shared_parameters
def cross_validate(
    inputs: InputPaths,
    *,
    kind: str | Descriptor = DEFAULT_KIND,
    mode: Mode | None = None,
    folds: int = DEFAULT_FOLD_COUNT,
    settings: Training | None = None,
    group_by: str | None = None,
    ignore_classes: str | Sequence[str] | None = None,
    report: FilePath | None = None,
    backend: BackendChoice = "auto",
    threads: int | None = None,
    progress: bool = False,
    voxel_size: VoxelSize | None = None,
    pixels: bool = False,
    channel: int | None = None,
    scene: int | None = None,
    time: int | None = None,
    axes: str | None = None,
) -> EvaluationSummary:
    """Test `train` on each field and grain, with a model that was trained without its slide or sample.

    Parameters
    ----------
    inputs : path or sequence of paths
        Directories of annotated fields, directories with a subdirectory of single-grain images for each class, and
        labelled results. With fields, each fold trains a detector too.
    kind : str or Descriptor, default "misp"
        The name of a descriptor, or its settings.
    %(mode)s
    folds : int, default 5
        The number of folds, at least 2. With fewer groups than that, each group is a fold.
    settings : Training, optional
        By default, the method that suits the descriptor.
    group_by : str, optional
        A regular expression. Files whose names have the same match (of its first group, if it has one) stay in one
        fold. By default it matches a leading timestamp. Files without a match are grouped by their subdirectory
        within the class, and the particles of results by sample, or by stack if there is only one sample. Annotated
        fields are grouped by subdirectory, or else as tiles of one scan or focus planes of one field.
    ignore_classes : str or sequence of str, optional
        Classes that are neither learned nor scored.
    report : path, optional
        An HTML report to write. It replaces only an earlier evaluation report.
    %(backend)s
    %(threads)s
    %(progress)s
    %(reading)s

    Returns
    -------
    dict
        As for `evaluate`, without "model".

    Examples
    --------
    >>> from shutil import copytree, ignore_patterns
    >>> for taxon in ("Ambrosia", "Corylus"):  # four grains of each
    ...     _ = copytree(f"demo/grains/{taxon}", f"grains/{taxon}", ignore=ignore_patterns("*_01?.*", "*[4-9].*"))
    >>> gi.cross_validate("grains", mode="transmitted", folds=2)["method"]
    '2-fold cross-validation over 8 groups'
    """
    if report is not None:
        check_output_file(Path(report), EVALUATION_REPORT)
    if folds < 2:
        raise InputError(f"folds (--folds) must be at least 2, not {folds}.")
    runner = BatchRunner(choose_backend(backend), threads, progress)
    reading = Reading(voxel_size, pixels, channel, scene, time, axes)
    with open_labelled_inputs(inputs, reading, group_by) as all_inputs:
        labelled_inputs = all_inputs.ignore_classes(validate_ignored_classes(ignore_classes, all_inputs.list_labels()))
        labelled_inputs = _drop_inseparable_fields(labelled_inputs)
        run_folds = _cross_validate_fields if labelled_inputs.fields else _cross_validate_grains
        evaluation = run_folds(labelled_inputs, kind, mode, folds, settings, runner)
        summary = evaluation.summarize()
        if report is not None:
            evaluation.write_report(report, summary)
    return summary
