"""Group the fields that show the same objects or the same scan, so that cross-validation keeps them in one fold."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from gpuinvariants.errors import InputError
from gpuinvariants.io.annotations.field import AnnotatedField
from gpuinvariants.io.annotations.files import IMAGE_DIRECTORY_NAMES

_SPLIT_DIRECTORY = re.compile(r"(obj_)?(train(ing)?|val(id(ation)?)?|test(ing)?)(\d*|_data)|data|default|\.", re.I)
_SOURCE_NAME_PATTERNS = (
    re.compile(r"(.+)\.rf\.[0-9a-zA-Z]+$"),  # Roboflow's augmented copies of one image
    re.compile(r"(.+)[_ -](?:z|plane|focus)[_ -]?\d+$", re.I),  # focus planes
    re.compile(r"(.+)[_ -]x?\d+[_ -]y?\d+$", re.I),  # the tiles of a scan, with their position
    re.compile(r"(\d{12,})"),  # a timestamp
)
_MIN_SHARED_FRACTION = 0.5


def compile_group_pattern(group_by: str) -> re.Pattern[str]:
    try:
        return re.compile(group_by)
    except re.error as error:
        raise InputError(f"group_by (--group-by) {group_by!r} is not a regular expression: {error}.") from None


def _get_subdirectory(path: Path, directory: Path) -> str:
    """Return the subdirectory of an image, without the levels that only make up a format's layout."""
    parts = Path(os.path.relpath(path.parent, directory)).parts
    return "/".join(
        part for part in parts if part.lower() not in IMAGE_DIRECTORY_NAMES and not _SPLIT_DIRECTORY.fullmatch(part)
    )


def _get_source_name(path: Path) -> str:
    matches = (pattern.match(path.stem) for pattern in _SOURCE_NAME_PATTERNS)
    return next((match[1] for match in matches if match), str(path))


def _show_same_objects(first: AnnotatedField, second: AnnotatedField) -> bool:
    """Return whether most objects of the sparser field lie at objects of the other, as in two focus planes."""
    sparse_field, dense_field = sorted((first, second), key=lambda field: len(field.objects))
    if first.shape != second.shape or not sparse_field.objects:
        return False
    distances, _ = KDTree(dense_field.centres).query(sparse_field.centres)
    return bool(np.mean(distances <= sparse_field.radii) >= _MIN_SHARED_FRACTION)


def _infer_groups(fields: Sequence[AnnotatedField], directory: Path) -> list[str]:
    """Use the subdirectories, or else the names and objects. A criterion that yields a single group is not used."""
    paths = [field.paths[0] for field in fields]
    subdirectories = [_get_subdirectory(path, directory) for path in paths]
    if len(set(subdirectories)) > 1:
        return [str(directory / name if name else path) for name, path in zip(subdirectories, paths, strict=True)]
    groups = [_get_source_name(path) for path in paths]
    if len(set(groups)) == 1:
        groups = [str(path) for path in paths]
    merged_groups: dict[str, str] = {}
    for index in range(1, len(fields)):
        if groups[index] != groups[index - 1] and _show_same_objects(fields[index - 1], fields[index]):
            merged_groups[groups[index]] = merged_groups.get(groups[index - 1], groups[index - 1])
    return [merged_groups.get(group, group) for group in groups]


def assign_groups(fields: Sequence[AnnotatedField], directory: Path, group_by: str | None) -> list[AnnotatedField]:
    """Set the group of `fields`, which are in natural order. The match of `group_by` in a file name takes priority."""
    groups = _infer_groups(fields, directory)
    if group_by:
        pattern = compile_group_pattern(group_by)
        for index, field in enumerate(fields):
            if match := pattern.search(field.paths[0].name):
                groups[index] = match[1] if pattern.groups else match[0]
    return [replace(field, group=group) for field, group in zip(fields, groups, strict=True)]
