"""Training a model on annotated fields and labelled grains."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpuinvariants.backend import choose_backend
from gpuinvariants.classify.settings import Training
from gpuinvariants.classify.training import check_classes, fit_validated_classifier
from gpuinvariants.classify.validation import Validation, compute_radius_ranges, count_confusions
from gpuinvariants.defaults import (
    MAX_RADIUS_FACTOR,
    MIN_RADIUS_FACTOR,
    NON_POLLEN_SPELLINGS,
)
from gpuinvariants.descriptors.base import Descriptor
from gpuinvariants.descriptors.registry import DEFAULT_KIND
from gpuinvariants.docstrings import document_shared_parameters
from gpuinvariants.errors import InputError
from gpuinvariants.io.discovery import InputPaths
from gpuinvariants.io.images import Reading
from gpuinvariants.learning.dataset import ParticleDataset
from gpuinvariants.learning.detection_scores import compute_typical_scores
from gpuinvariants.learning.detector.preparation import prepare_training
from gpuinvariants.learning.extraction import BatchRunner, fit_descriptor, resolve_descriptor
from gpuinvariants.learning.labelled_dataset import get_labels_and_groups
from gpuinvariants.learning.labelled_inputs import LabelledInputs, open_labelled_inputs, validate_ignored_classes
from gpuinvariants.model import Model
from gpuinvariants.types import BackendChoice, FloatArray, Mode, RadiusRange, StringArray, VoxelSize

log = logging.getLogger(__name__)


_RADIUS_QUANTILES = (0.02, 0.98)
_MIN_RADIUS_PIXELS = 2
_MIN_RADIUS_RATIO = 1.1
_RADIUS_DECIMALS = 3


def _select_non_pollen_classes(classes: Sequence[str], non_pollen: Sequence[str] | None) -> tuple[str, ...]:
    """Return the members of `classes` that are in `non_pollen`, in any letter case."""
    requested = {name.casefold() for name in (NON_POLLEN_SPELLINGS if non_pollen is None else non_pollen)}
    missing = requested - {name.casefold() for name in classes}
    if non_pollen is not None and missing:
        raise InputError(
            f"non_pollen (--non-pollen) names {', '.join(sorted(missing))}, but the classes are {', '.join(classes)}."
        )
    return tuple(name for name in classes if name.casefold() in requested)


def _fit_radius_range(
    radii: FloatArray, labels: StringArray, non_pollen: Sequence[str], pixel_size: float, max_factor: float
) -> RadiusRange:
    """Return the radius range to detect, which covers the quantiles of every pollen class.

    Dust has any size. Quantiles keep one wrong outline from widening the image margin in which nothing is counted.
    """
    pollen_classes = [name for name in np.unique(labels) if name not in non_pollen]
    class_ranges = [np.quantile(radii[labels == name], _RADIUS_QUANTILES) for name in pollen_classes]
    covered_radii = np.array(class_ranges) if class_ranges else radii[:2]
    min_radius = max(MIN_RADIUS_FACTOR * float(covered_radii.min()), _MIN_RADIUS_PIXELS * pixel_size)
    max_radius = max(max_factor * float(covered_radii.max()), _MIN_RADIUS_RATIO * min_radius)
    # The minimum is rounded up, so that it does not fall below the detector's limit.
    half_step = 0.5 / 10**_RADIUS_DECIMALS
    return round(min_radius + half_step, _RADIUS_DECIMALS), round(max_radius, _RADIUS_DECIMALS)


def _log_class_sizes(inputs: LabelledInputs, non_pollen: Sequence[str]) -> None:
    class_sizes = Counter(item.label for field in inputs.fields for item in field.objects if not item.is_ignored)
    class_sizes.update(example.label for example in inputs.grains.examples)
    entries = [
        f"{name} {size} (non-pollen)" if name in non_pollen else f"{name} {size}"
        for name, size in sorted(class_sizes.items())
    ]
    log.info(
        "Trained on %d grains%s: %s. Other files passed over: %d.",
        class_sizes.total(),
        f" and {len(inputs.fields)} annotated field(s)" if inputs.fields else "",
        ", ".join(entries),
        len(inputs.grains.ignored_paths),
    )


def _fit_grain_model(
    dataset: ParticleDataset,
    kind: str | Descriptor,
    mode: Mode | None,
    non_pollen: Sequence[str] | None,
    settings: Training | None,
    runner: BatchRunner,
) -> Model:
    labels, groups = get_labels_and_groups(dataset)
    check_classes(labels)
    non_pollen = _select_non_pollen_classes(np.unique(labels).tolist(), non_pollen)
    descriptor = resolve_descriptor(dataset, kind, mode, runner.threads)
    descriptor, features, (radii, rim_scores) = fit_descriptor(dataset, descriptor, labels, runner)
    classifier, held_out = fit_validated_classifier(
        features,
        labels,
        groups,
        blocks=descriptor.blocks(features.shape[1]),
        settings=settings or Training(descriptor.method),
        backend=runner.backend,
    )
    if descriptor.mode == "transmitted":  # a confocal crop's surface is not scored
        classifier = replace(classifier, typical_scores=compute_typical_scores(dataset, rim_scores, classifier.classes))
    validation = Validation(
        confusion=count_confusions(classifier.classes, labels[held_out.rows], held_out.label),
        best_confusion=count_confusions(classifier.classes, labels[held_out.rows], held_out.best_label)[:, :-1],
        radius_ranges=compute_radius_ranges(classifier.classes, labels, radii),
    )
    header = dataset.headers[0]
    return Model(
        descriptor=descriptor,
        classifier=classifier,
        mode=descriptor.mode,
        radius=_fit_radius_range(radii, labels, non_pollen, max(header.spacing[1:]), MAX_RADIUS_FACTOR),
        in_pixels=header.in_pixels,
        non_pollen=non_pollen,
        channel=header.channel,
        validation=validation,
    )


def _fit_field_model(
    inputs: LabelledInputs,
    kind: str | Descriptor,
    mode: Mode | None,
    non_pollen: Sequence[str] | None,
    settings: Training | None,
    runner: BatchRunner,
) -> Model:
    trainer, descriptor, header = prepare_training(inputs, kind, mode, runner)
    non_pollen = _select_non_pollen_classes(trainer.class_names, non_pollen)
    fitted = trainer.fit(descriptor, settings or Training(descriptor.method))
    # The learned detector does not depend on the range, so its maximum need only keep counted objects whole.
    radius = _fit_radius_range(*trainer.list_objects(), non_pollen, max(header.spacing[1:]), max_factor=1)
    return Model(
        descriptor=fitted.descriptor,
        classifier=fitted.classifier,
        mode=descriptor.mode,
        radius=radius,
        in_pixels=header.in_pixels,
        non_pollen=non_pollen,
        channel=header.channel,
        validation=fitted.validation,
        detector=fitted.detector,
    )


def fit_model(
    inputs: LabelledInputs,
    *,
    kind: str | Descriptor = DEFAULT_KIND,
    mode: Mode | None = None,
    non_pollen: Sequence[str] | None = None,
    settings: Training | None = None,
    runner: BatchRunner,
) -> Model:
    """As `train`, for inputs that are open already. With fields, the model gets a learned detector."""
    if inputs.fields:
        model = _fit_field_model(inputs, kind, mode, non_pollen, settings, runner)
    else:
        model = _fit_grain_model(inputs.grains, kind, mode, non_pollen, settings, runner)
    return replace(model, ignored_classes=inputs.ignored_classes)


@document_shared_parameters
def train(
    inputs: InputPaths,
    *,
    kind: str | Descriptor = DEFAULT_KIND,
    mode: Mode | None = None,
    non_pollen: Sequence[str] | None = None,
    ignore_classes: str | Sequence[str] | None = None,
    settings: Training | None = None,
    group_by: str | None = None,
    backend: BackendChoice = "auto",
    threads: int | None = None,
    progress: bool = False,
    voxel_size: VoxelSize | None = None,
    pixels: bool = False,
    channel: int | None = None,
    scene: int | None = None,
    time: int | None = None,
    axes: str | None = None,
) -> Model:
    """Train a model on annotated fields and labelled grains.

    With annotated fields, the model also learns to find its classes and to tell them from the background.

    Parameters
    ----------
    inputs : path or sequence of paths
        Directories of annotated fields (COCO, YOLO, Pascal VOC, labelme or GeoJSON), directories with a subdirectory
        of single-grain images for each class, and labelled results.
    kind : str or Descriptor, default "misp"
        The name of a descriptor, or its settings.
    %(mode)s
    non_pollen : sequence of str, optional
        The classes that are counted separately from pollen. By default those called dust, debris or non-pollen.
    ignore_classes : str or sequence of str, optional
        The classes that are neither learned nor background.
    settings : Training, optional
        By default, the method that suits the descriptor.
    group_by : str, optional
        A regular expression. Files whose names have the same match (of its first group, if it has one) stay in one
        fold. By default it matches a leading timestamp. Files without a match are grouped by their subdirectory
        within the class, and the particles of results by sample, or by stack if there is only one sample.
    %(backend)s
    %(threads)s
    %(progress)s
    %(reading)s

    Returns
    -------
    Model
        In pixels if no image has a voxel size. To save it, its descriptor must be registered.

    Examples
    --------
    >>> from shutil import copytree, ignore_patterns
    >>> for taxon in ("Ambrosia", "Corylus"):  # four grains of each
    ...     _ = copytree(f"demo/grains/{taxon}", f"grains/{taxon}", ignore=ignore_patterns("*_01?.*", "*[4-9].*"))
    >>> model = gi.train("grains", mode="transmitted")
    >>> model.classes
    ('Ambrosia', 'Corylus')
    """
    runner = BatchRunner(choose_backend(backend), threads, progress)
    with open_labelled_inputs(inputs, Reading(voxel_size, pixels, channel, scene, time, axes), group_by) as all_inputs:
        labelled_inputs = all_inputs.ignore_classes(validate_ignored_classes(ignore_classes, all_inputs.list_labels()))
        labelled_inputs = labelled_inputs.drop_field_grains()
        model = fit_model(
            labelled_inputs, kind=kind, mode=mode, non_pollen=non_pollen, settings=settings, runner=runner
        )
    _log_class_sizes(labelled_inputs, model.non_pollen)
    return model
