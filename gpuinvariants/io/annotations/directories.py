"""Recognize and read directories of annotated fields, in any registered format."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gpuinvariants.classify.classifier import UNKNOWN
from gpuinvariants.defaults import BACKGROUND_LABEL
from gpuinvariants.errors import InputError
from gpuinvariants.io.annotations.field import AnnotatedField, AnnotatedObject, respell_classes
from gpuinvariants.io.annotations.files import FileIndex
from gpuinvariants.io.annotations.groups import assign_groups
from gpuinvariants.io.annotations.registry import ANNOTATION_READERS
from gpuinvariants.io.annotations.source import ImageAnnotations
from gpuinvariants.io.discovery import InputPaths, is_result, list_directory, to_path_list
from gpuinvariants.io.images import Reading
from gpuinvariants.io.schemas import LABELS_FILE_NAME

log = logging.getLogger(__name__)

DEFAULT_CLASS = "particle"
"""The class of all objects, if no object has one."""

_BACKGROUND_LABELS = (BACKGROUND_LABEL, "_background_", "__background__")
_MAX_LISTED_PATHS = 5
_MAX_BOX_DIFFERENCE = 1.5  # pixels by which two formats' copies of a box may differ


@dataclass(frozen=True)
class AnnotatedInputs:
    fields: list[AnnotatedField]
    other_inputs: list[Path]
    """The inputs that hold no annotations, such as class directories and results."""
    unannotated_paths: list[Path]
    """The images that were left out because no annotation file covers them."""


def _create_index(path: Path, reading: Reading) -> FileIndex | None:
    """Index a directory, or a JSON file with the images around it, such as annotations/instances_val.json."""
    if path.is_dir():
        return None if is_result(path) else FileIndex(path, reading)
    if path.suffix.lower() != ".json" or not path.is_file():
        return None
    is_in_subdirectory = path.absolute().parent.name.lower() == "annotations"
    index = FileIndex(path.absolute().parent.parent if is_in_subdirectory else path.parent, reading)
    index.paths = [path]
    return index


def has_annotations(path: Path) -> bool:
    """Return whether `path` holds annotated fields, as opposed to class directories or a result."""
    index = _create_index(path, Reading())
    return index is not None and any(reader.find_annotation_files(index) for reader in ANNOTATION_READERS.values())


def _find_labelled_results(directory: Path) -> list[Path]:
    return [path for path in list_directory(directory) if is_result(path) and (path / LABELS_FILE_NAME).is_file()]


def _have_same_objects(first: ImageAnnotations, second: ImageAnnotations) -> bool:
    return len(first.objects) == len(second.objects) and all(
        item.label.casefold() == other.label.casefold()
        and np.allclose(item.box, other.box, rtol=0, atol=_MAX_BOX_DIFFERENCE)
        for item, other in zip(first.objects, second.objects, strict=True)
    )


def _read_all_formats(index: FileIndex) -> dict[Path, ImageAnnotations]:
    """Return the annotations by image path. Several files may cover one image only if they agree."""
    annotations_by_image: dict[Path, ImageAnnotations] = {}
    for format_name, reader in ANNOTATION_READERS.items():
        paths = reader.find_annotation_files(index)
        if paths:
            log.info("Reading %s annotations in %s.", format_name, index.directory)
        for annotations in reader.read_annotations(paths, index):
            first = annotations_by_image.setdefault(annotations.image.path, annotations)
            if first is not annotations and not _have_same_objects(first, annotations):
                raise InputError(
                    f"{first.annotation_path} and {annotations.annotation_path} give different annotations for "
                    f"{first.image.path}. Remove the entry that is out of date, or add its own image."
                )
    return annotations_by_image


def _warn_about_unannotated_images(paths: Sequence[Path], directory: Path) -> None:
    names = ", ".join(os.path.relpath(path, directory) for path in paths[:_MAX_LISTED_PATHS])
    log.warning(
        "%d image(s) in %s have no annotation file or entry, and are left out: %s%s. "
        "To use an image as an empty field, give it an annotation file or entry without objects.",
        len(paths),
        directory,
        names,
        ", ..." if len(paths) > _MAX_LISTED_PATHS else "",
    )


def _create_field(annotations: ImageAnnotations) -> AnnotatedField:
    return AnnotatedField(
        paths=(annotations.image.path,),
        name=str(annotations.image.path),
        shape=annotations.image.shape,
        objects=tuple(item for item in annotations.objects if item.label.casefold() not in _BACKGROUND_LABELS),
        ignored_regions=tuple(annotations.ignored_regions),
        annotated_regions=tuple(annotations.annotated_regions),
    )


def _resolve_labels(fields: Sequence[AnnotatedField]) -> list[AnnotatedField]:
    """Give each class its most frequent spelling, and ignore unclassified objects unless all objects are."""
    label_counts = Counter(item.label for field in fields for item in field.objects if not item.is_ignored)
    has_classes = any(label_counts)

    def resolve_object(item: AnnotatedObject) -> AnnotatedObject:
        if not item.label and not has_classes:
            return replace(item, label=DEFAULT_CLASS)
        return replace(item, label=UNKNOWN, is_ignored=True) if item.label.casefold() in ("", UNKNOWN) else item

    fields = respell_classes(fields, (label for label, _ in label_counts.most_common()))
    return [replace(field, objects=tuple(map(resolve_object, field.objects))) for field in fields]


def _remove_duplicates(fields: Iterable[AnnotatedField]) -> list[AnnotatedField]:
    """An image that two inputs reach must not be in two folds."""
    return list({field.paths[0].resolve(): field for field in fields}.values())


def read_annotated_inputs(inputs: InputPaths, reading: Reading, group_by: str | None = None) -> AnnotatedInputs:
    """Read the annotated directories among `inputs`. This reads the header of each image, but no pixels."""
    fields = []
    other_inputs = []
    unannotated_paths = []
    for path in dict.fromkeys(to_path_list(inputs)):
        index = _create_index(path, reading)
        annotations_by_image = _read_all_formats(index) if index else {}
        if index is None or not annotations_by_image:
            other_inputs.append(path)
            continue
        order = {image_path: position for position, image_path in enumerate(index.image_paths)}
        image_annotations = sorted(annotations_by_image.values(), key=lambda item: order.get(item.image.path, -1))
        fields += assign_groups([_create_field(item) for item in image_annotations], index.directory, group_by)
        if path.is_dir():
            other_inputs += _find_labelled_results(path)
            if image_paths := [image for image in index.image_paths if image not in annotations_by_image]:
                _warn_about_unannotated_images(image_paths, path)
                unannotated_paths += image_paths
    return AnnotatedInputs(_resolve_labels(_remove_duplicates(fields)), other_inputs, unannotated_paths)
