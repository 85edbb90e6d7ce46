"""YOLO: a text file for each image, with a line for each object, in fractions of the image's size."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import yaml

from gpuinvariants.errors import InputError
from gpuinvariants.io.annotations.field import AnnotatedField, AnnotatedObject
from gpuinvariants.io.annotations.files import FileIndex
from gpuinvariants.io.annotations.source import (
    ImageAnnotations,
    create_box,
    create_polygon,
    format_points,
    get_outline,
    translate_errors,
)
from gpuinvariants.io.discovery import is_hidden, list_directory

_CLASS_LIST_NAMES = ("classes.txt", "_darknet.labels")
_CLASS_LIST_SUFFIX = ".names"
_YAML_SUFFIXES = (".yaml", ".yml")
_LABEL_DIRECTORY_NAME = "labels"
_MAX_PARENT_LEVELS = 2  # the class names may lie above the directory that the user gave, as for dataset/val

_OBJECT_LINE = re.compile(rb"\W*\d+(\.0*)?([ \t,;]+-?[\d.][\d.,e+-]*){4}")
_BOX_VALUE_COUNT = 4
_MIN_POLYGON_VALUE_COUNT = 6


def _is_class_file(path: Path) -> bool:
    if is_hidden(path):
        return False
    if path.suffix.lower() in _YAML_SUFFIXES:
        return re.search(rb"\bnames[\"']?\s*:", path.read_bytes()) is not None
    return path.name.lower() in _CLASS_LIST_NAMES or path.suffix.lower() == _CLASS_LIST_SUFFIX


def find_annotation_files(index: FileIndex) -> list[Path]:
    """Return the text files that are named after an image or start with an object, if the directory is YOLO's."""
    text_paths = [path for path in index.paths if path.suffix.lower() == ".txt" and not _is_class_file(path)]
    paired_paths = {path for path in text_paths if index.has_image(path.stem)}
    object_paths = set(index.find_files(".txt", _OBJECT_LINE.match))
    has_label_directory = any(path.parent.name.lower() == _LABEL_DIRECTORY_NAME for path in object_paths)
    has_class_file = any(map(_is_class_file, index.paths))
    if paired_paths & object_paths or has_label_directory or (has_class_file and (paired_paths or object_paths)):
        return [path for path in text_paths if path in paired_paths or path in object_paths]
    return []


@dataclass(frozen=True)
class _ClassFile:
    path: Path
    names: dict[int, str]
    has_keypoints: bool = False


def _read_class_file(path: Path) -> _ClassFile:
    with translate_errors(path):
        text = path.read_text("utf-8-sig")
        if path.suffix.lower() not in _YAML_SUFFIXES:
            lines = [line.strip() for line in text.strip().splitlines()]
            if not all(lines):
                raise ValueError(f"line {lines.index('') + 1} is empty, which makes the class indices ambiguous")
            return _ClassFile(path, dict(enumerate(lines)))
        try:
            # This loader builds only strings, lists and dictionaries, so a class called "no" stays text.
            settings = yaml.load(text, yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise ValueError(" ".join(str(error).split())) from error
        names = settings["names"]
        if isinstance(names, str):
            raise ValueError(f"names must be a list or a dictionary, not {names!r}")
        entries = names.items() if isinstance(names, dict) else enumerate(names)
        return _ClassFile(path, {int(key): name.strip() for key, name in entries}, "kpt_shape" in settings)


def _find_class_file(directory: Path, index: FileIndex) -> _ClassFile:
    """Return the closest class file at or above `directory`."""
    level_count = len(Path(os.path.relpath(directory, index.directory)).parts) + _MAX_PARENT_LEVELS
    for parent in (directory, *directory.absolute().parents[:level_count]):
        class_files = [_read_class_file(path) for path in list_directory(parent) if _is_class_file(path)]
        for first, second in itertools.pairwise(class_files):
            if first.names != second.names:
                raise InputError(f"{first.path} and {second.path} list different classes. Remove the outdated one.")
        if class_files:
            return max(class_files, key=lambda class_file: class_file.has_keypoints)
    raise InputError(
        f"{directory} has YOLO annotations, but no class names. Add classes.txt, with one on each line, or data.yaml."
    )


def _create_object(label: str, values: list[float], shape: tuple[int, int]) -> AnnotatedObject:
    """`values` is a box with an optional confidence, or the vertices of a segment or an oriented box."""
    size = np.array(shape[::-1])
    if len(values) in (_BOX_VALUE_COUNT, _BOX_VALUE_COUNT + 1):
        centre, extent = np.reshape(values[:_BOX_VALUE_COUNT], (2, 2)) * size
        if (extent < 0).any():
            raise ValueError("its box has a negative width or height")
        return create_box(label, [centre - extent / 2, centre + extent / 2])
    if len(values) < _MIN_POLYGON_VALUE_COUNT or len(values) % 2:
        raise ValueError(f"it has {len(values)} numbers after the class, but a box has 4 and a polygon has pairs")
    return create_polygon(label, [np.reshape(values, (-1, 2)) * size])


def read_annotations(paths: Sequence[Path], index: FileIndex) -> Iterator[ImageAnnotations]:
    find_class_file = cache(lambda directory: _find_class_file(directory, index))
    for path in paths:
        class_file = find_class_file(path.parent)
        with translate_errors(path):
            annotations = ImageAnnotations(path, index.find_image(path, path.stem))
            lines = path.read_text("utf-8-sig").splitlines()
        for number, line in enumerate(lines, start=1):
            if not line.strip():
                continue
            with translate_errors(path, f"line {number}"):
                class_index, *values = map(float, line.split())
                if class_index not in class_file.names:
                    raise ValueError(f"its class index {class_index:g} is not in {class_file.path}")
                if class_file.has_keypoints:  # they follow the box
                    values = values[:_BOX_VALUE_COUNT]
                label = class_file.names[int(class_index)]
                annotations.add_object(_create_object(label, values, annotations.image.shape))
        yield annotations


def write_annotations(directory: Path, fields: Sequence[AnnotatedField], classes: Sequence[str]) -> None:
    """Write the outlines as segments into labels/, and the class names into data.yaml and classes.txt."""
    label_directory = directory / _LABEL_DIRECTORY_NAME
    label_directory.mkdir()
    for field in fields:
        lines = []
        for item in field.objects:
            fractions = np.array(format_points(get_outline(item))) / field.shape[::-1]
            lines.append(f"{classes.index(item.label)} {' '.join(f'{value:.7f}' for value in fractions.flat)}\n")
        (label_directory / field.paths[0].with_suffix(".txt").name).write_text("".join(lines), "utf-8")
    names = [" ".join(name.splitlines()) for name in classes]
    settings = {"train": "images", "val": "images", "names": dict(enumerate(names))}
    (directory / "data.yaml").write_text(yaml.safe_dump(settings, allow_unicode=True, sort_keys=False), "utf-8")
    (directory / "classes.txt").write_text("".join(f"{name}\n" for name in names), "utf-8")
