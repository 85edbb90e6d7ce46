"""A whole image with the position and class of each object in it.

All lengths are in pixels and all positions are (y, x), with pixel centres at integers as in `Particles`. Annotation
files put the origin at the first pixel's corner instead, which their readers convert.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from gpuinvariants.io.images import Reading
from gpuinvariants.types import BoolArray, FloatArray, StringArray

type Box = tuple[float, float, float, float]
"""(min y, min x, max y, max x)."""


@dataclass(frozen=True, eq=False)
class AnnotatedObject:
    """One object. The box of a point annotation has no extent."""

    label: str
    box: Box
    polygon: FloatArray | None = None
    """The outline (vertices, 2), if one was drawn."""
    is_ignored: bool = False
    """Whether the object is neither an example of a class nor background: finding it and missing it are both free."""
    layer: int | None = None
    """The z index, if the annotation states one."""
    particle_id: int | None = None
    """Its id in the result that it comes from."""

    @classmethod
    def from_polygon(cls, label: str, polygon: FloatArray) -> Self:
        min_y, min_x = polygon.min(axis=0).tolist()
        max_y, max_x = polygon.max(axis=0).tolist()
        return cls(label, (min_y, min_x, max_y, max_x), polygon)

    @property
    def centre(self) -> tuple[float, float]:
        min_y, min_x, max_y, max_x = self.box
        return (min_y + max_y) / 2, (min_x + max_x) / 2

    @property
    def radius(self) -> float:
        """Half the root of the box's area, or NaN for a point."""
        min_y, min_x, max_y, max_x = self.box
        return math.sqrt((max_y - min_y) * (max_x - min_x)) / 2 or math.nan


def find_points_in_polygons(points: FloatArray, polygons: Iterable[FloatArray]) -> BoolArray:
    """Return whether each of `points` (n, 2) lies in or on any of `polygons`."""
    is_inside = np.zeros(len(points), bool)
    for polygon in polygons:
        contour = polygon.astype(np.float32)
        is_in_box = np.all((points >= polygon.min(axis=0)) & (points <= polygon.max(axis=0)), axis=1)
        for row in np.flatnonzero(is_in_box & ~is_inside):
            is_inside[row] = cv2.pointPolygonTest(contour, points[row].tolist(), measureDist=False) >= 0
    return is_inside


@dataclass(frozen=True, eq=False)
class AnnotatedField:
    """An image in which whatever is neither one of `objects` nor in an unannotated area is background.

    `open_image(field.paths, field.get_reading(reading))` opens it.
    """

    paths: tuple[Path, ...]
    """One image file, or the planes of a stack."""
    name: str
    shape: tuple[int, int]
    """The image's height and width."""
    objects: tuple[AnnotatedObject, ...]
    group: str = ""
    """The fields of a group stay in one cross-validation fold."""
    ignored_regions: tuple[FloatArray, ...] = ()
    """Polygons (vertices, 2) in which objects may be unmarked, such as crowds."""
    annotated_regions: tuple[FloatArray, ...] = ()
    """If there are any, objects outside these polygons may be unmarked."""
    reading: Reading | None = None
    """The options with which a reviewed result read the image, which replace the caller's."""

    def get_reading(self, default: Reading) -> Reading:
        return self.reading or default

    @cached_property
    def labels(self) -> StringArray:
        return np.array([item.label for item in self.objects], str)

    @cached_property
    def boxes(self) -> FloatArray:
        """(n, 4)."""
        return np.array([item.box for item in self.objects], float).reshape(-1, 4)

    @cached_property
    def centres(self) -> FloatArray:
        """(n, 2)."""
        return np.array([item.centre for item in self.objects], float).reshape(-1, 2)

    @cached_property
    def radii(self) -> FloatArray:
        """(n,), with NaN for points."""
        return np.array([item.radius for item in self.objects], float)

    @cached_property
    def is_ignored(self) -> BoolArray:
        return np.array([item.is_ignored for item in self.objects], bool)

    def find_unannotated_points(self, points: FloatArray) -> BoolArray:
        """Return whether each of `points` (n, 2) lies where an unmarked object need not be background."""
        is_unannotated = find_points_in_polygons(points, self.ignored_regions)
        if self.annotated_regions:
            is_unannotated |= ~find_points_in_polygons(points, self.annotated_regions)
        return is_unannotated


def list_classes(fields: Iterable[AnnotatedField]) -> list[str]:
    """Return the sorted labels of the objects that are not ignored."""
    return sorted({item.label for field in fields for item in field.objects if not item.is_ignored})


def mark_ignored_classes(fields: Sequence[AnnotatedField], class_names: Iterable[str]) -> list[AnnotatedField]:
    """Return `fields` with the objects of `class_names`, in any letter case, ignored."""
    ignored_names = {name.casefold() for name in class_names}

    def mark_object(item: AnnotatedObject) -> AnnotatedObject:
        return replace(item, is_ignored=True) if item.label.casefold() in ignored_names else item

    return [replace(field, objects=tuple(map(mark_object, field.objects))) for field in fields]


def respell_classes(fields: Sequence[AnnotatedField], class_names: Iterable[str]) -> list[AnnotatedField]:
    """Return `fields` with each label spelled as the first of `class_names` that differs from it only in case."""
    spellings: dict[str, str] = {}
    for name in class_names:
        spellings.setdefault(name.casefold(), name)

    def respell_object(item: AnnotatedObject) -> AnnotatedObject:
        return replace(item, label=spellings.get(item.label.casefold(), item.label))

    return [replace(field, objects=tuple(map(respell_object, field.objects))) for field in fields]
