"""From labelled inputs to a detector's trainer: the checks, the unit, the classes and a bounded sample of images."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gpuinvariants.backend import choose_backend
from gpuinvariants.classify.folds import sample_rows_by_class
from gpuinvariants.classify.training import MIN_CLASS_SIZE, check_classes
from gpuinvariants.defaults import BACKGROUND_LABEL
from gpuinvariants.descriptors.base import Descriptor, InputProperties
from gpuinvariants.descriptors.registry import create_descriptor
from gpuinvariants.errors import InputError
from gpuinvariants.execution.workers import map_in_threads
from gpuinvariants.io.annotations.field import list_classes
from gpuinvariants.learning.dataset import ParticleDataset
from gpuinvariants.learning.detector.images import (
    BACKGROUND_CLASS,
    GrainImage,
    load_field_headers,
    locate_grain,
    split_field,
    unify_units,
)
from gpuinvariants.learning.detector.sampling import sample_image_indices
from gpuinvariants.learning.detector.settings import assign_point_radii, fit_pyramid_settings
from gpuinvariants.learning.detector.training import DetectorTrainer
from gpuinvariants.learning.extraction import BatchRunner
from gpuinvariants.learning.labelled_inputs import LabelledInputs
from gpuinvariants.pipeline.stages import resolve_mode
from gpuinvariants.types import Mode
from gpuinvariants.volume import Volume

_MAX_FIELD_COUNT = 400
_MAX_GRAIN_COUNT = 2000


class PreparedTraining(NamedTuple):
    trainer: DetectorTrainer
    descriptor: Descriptor
    header: Volume
    """The first field's."""


def _list_class_names(inputs: LabelledInputs) -> list[str]:
    grain_labels = {example.label for example in inputs.grains.examples if example.label.casefold() != BACKGROUND_LABEL}
    class_names = sorted({*list_classes(inputs.fields), *grain_labels})
    if not class_names:
        raise InputError(
            f"The {len(inputs.fields)} annotated field(s), such as {inputs.fields[0].name}, have no object that is not "
            "ignored. Annotate some, or omit ignore_classes (--ignore-classes)."
        )
    check_classes([BACKGROUND_LABEL, *class_names] * MIN_CLASS_SIZE)
    return class_names


def _resolve_descriptor(headers: Sequence[Volume], kind: str | Descriptor, mode: Mode | None) -> Descriptor:
    if mode is None and not isinstance(kind, str):
        mode = kind.mode
    for header in headers:
        header.spacing  # noqa: B018 (raises InputError for a missing voxel size)
        # Annotations mark the plane of a focus stack, so a stack needs no stated mode.
        if resolve_mode(header, mode or "transmitted") != "transmitted":
            raise InputError(
                "Annotated fields train a detector for single images and focus stacks, not for mode (--mode) "
                f"{mode!r}. Train on class directories or labelled results instead."
            )
    return create_descriptor(kind, "transmitted").restrict_to_inputs(_get_common_properties(headers))


def _get_common_properties(headers: Sequence[Volume]) -> InputProperties:
    properties = {InputProperties.from_volume(header) for header in headers}
    return InputProperties(
        layers=all(item.layers for item in properties),
        colour=all(item.colour for item in properties),
        channels=min(item.channels for item in properties),
    )


def _locate_grains(dataset: ParticleDataset, class_indices: Mapping[str, int], threads: int | None) -> list[GrainImage]:
    if not dataset.examples:
        return []
    classes = np.array([class_indices.get(example.label, BACKGROUND_CLASS) for example in dataset.examples])
    rows = sample_rows_by_class(np.unique(classes, return_inverse=True)[1], _MAX_GRAIN_COUNT).tolist()

    def locate_row(row: int) -> GrainImage:
        return locate_grain(dataset, dataset.examples[row], int(classes[row]))

    return list(map_in_threads(locate_row, rows, choose_backend("cpu"), threads))


def prepare_training(
    inputs: LabelledInputs, kind: str | Descriptor, mode: Mode | None, runner: BatchRunner
) -> PreparedTraining:
    """Check inputs that have at least one field, and choose what training reads of them."""
    class_names = _list_class_names(inputs)
    class_indices = {name: index for index, name in enumerate(class_names, BACKGROUND_CLASS + 1)}
    field_headers = unify_units(load_field_headers(inputs.fields, inputs.reading), inputs.grains)
    headers = [*field_headers, *inputs.grains.headers]
    descriptor = _resolve_descriptor(headers, kind, mode)

    windows = [
        window
        for field, header in zip(inputs.fields, field_headers, strict=True)
        for window in split_field(field, header, inputs.reading, class_indices)
    ]
    indices = sample_image_indices(windows, len(class_names), _MAX_FIELD_COUNT, np.random.default_rng(0))
    fields = assign_point_radii([windows[index] for index in indices])
    grains = _locate_grains(inputs.grains, class_indices, runner.threads)
    settings = fit_pyramid_settings(
        [*fields, *grains],
        colour=_get_common_properties(headers).colour,
        pixel_size=min(max(header.spacing[1:]) for header in field_headers),
    )
    trainer = DetectorTrainer(
        fields=fields,
        grains=grains,
        class_names=class_names,
        settings=settings,
        has_stacks=not all(header.is_planar for header in field_headers),
        runner=runner,
    )
    return PreparedTraining(trainer, descriptor, field_headers[0])
