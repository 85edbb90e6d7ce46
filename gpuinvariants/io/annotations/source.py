"""What the reader of every format returns, and helpers for building it.

The helpers take coordinates as annotation files have them: (x, y) from the first pixel's corner.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from gpuinvariants.errors import InputError
from gpuinvariants.io.annotations.field import AnnotatedObject, Box
from gpuinvariants.io.annotations.files import ImageEntry
from gpuinvariants.types import FloatArray

PIXEL_CENTRE = 0.5
"""The distance from a pixel's corner to its centre along each axis."""

_MIN_POLYGON_VERTICES = 3
_CIRCLE_VERTEX_COUNT = 32
_COORDINATE_DECIMALS = 2
# A box may be cut by the image's border, but one that is this much larger than the image belongs to another image.
_MAX_RELATIVE_BOX_SIZE = 1.5


@dataclass
class ImageAnnotations:
    """The annotations that one file has for one image."""

    annotation_path: Path
    image: ImageEntry
    objects: list[AnnotatedObject] = field(default_factory=list)
    """An unclassified object has an empty label."""
    ignored_regions: list[FloatArray] = field(default_factory=list)
    annotated_regions: list[FloatArray] = field(default_factory=list)

    def check_stated_size(self, stated_width: float | str | None, stated_height: float | str | None) -> None:
        """Raise `ValueError` unless the image has this size. Some tools write 0 for a size that they do not know."""
        width, height = float(stated_width or 0), float(stated_height or 0)
        actual_height, actual_width = self.image.shape
        if not width or not height or (width, height) == (actual_width, actual_height):
            return
        is_transposed = (height, width) == (actual_width, actual_height)
        cause = (
            "rotated (images are read upright, by their EXIF orientation)" if is_transposed else "resized or cropped"
        )
        raise ValueError(
            f"it states {width:g} x {height:g} pixels, but {self.image.path} has {actual_width} x {actual_height}, "
            f"so the image was {cause} after it was annotated"
        )

    def add_object(self, item: AnnotatedObject) -> None:
        """Add `item` with its box clipped to the image. Raise `ValueError` if it lies outside."""
        size = np.array(self.image.shape)
        start, end = np.reshape(item.box, (2, 2)) + PIXEL_CENTRE
        is_point = np.array_equal(start, end)
        if not is_point and (start == end).any():
            raise ValueError("its box has no width or no height")
        is_outside = (start > size) | (end < 0) if is_point else (start >= size) | (end <= 0)
        if is_outside.any() or (end - start > _MAX_RELATIVE_BOX_SIZE * size).any():
            raise ValueError(
                f"its box from x = {start[1]:g}, y = {start[0]:g} to x = {end[1]:g}, y = {end[0]:g} lies outside "
                f"{self.image.path.name}, which has {size[1]} x {size[0]} pixels"
            )
        min_y, min_x, max_y, max_x = (np.clip([start, end], 0, size) - PIXEL_CENTRE).ravel().tolist()
        self.objects.append(replace(item, label=item.label.strip("\0").strip(), box=(min_y, min_x, max_y, max_x)))


@contextmanager
def translate_errors(path: Path, entry: str = "") -> Iterator[None]:
    """Turn an error in reading `entry` of the annotation file `path` into an `InputError` that names both."""
    location = f"{path}, {entry}" if entry else str(path)
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{location} cannot be read: {error.strerror or error}. Check its permissions.") from error
    except UnicodeError as error:
        raise InputError(f"{location} is not UTF-8 text. Save it as UTF-8.") from error
    except KeyError as error:
        raise InputError(f"{location}: {error} is missing. Correct the file, or export it again.") from error
    except (ValueError, TypeError, AttributeError, IndexError, OverflowError, SyntaxError, RecursionError) as error:
        raise InputError(f"{location}: {error}. Correct the file, or export it again.") from error


def load_json(path: Path) -> Any:
    with translate_errors(path):
        return json.loads(path.read_bytes())


def convert_points(coordinates: Sequence[Any] | FloatArray) -> FloatArray:
    """Convert (x, y) pairs, flat or nested, to an array (n, 2) in the convention of `AnnotatedField`."""
    points = np.asarray(coordinates, float)
    if not points.size or points.size % 2 or not np.isfinite(points).all():
        raise ValueError("its coordinates must be pairs of finite numbers")
    return points.reshape(-1, 2)[:, ::-1] - PIXEL_CENTRE


def create_box(label: str, coordinates: Sequence[Any] | FloatArray) -> AnnotatedObject:
    """Return the object with the bounding box of `coordinates`, such as two opposite corners or a single point."""
    return replace(AnnotatedObject.from_polygon(label, convert_points(coordinates)), polygon=None)


def create_polygon(label: str, parts: Sequence[Sequence[Any] | FloatArray]) -> AnnotatedObject:
    """Return one object that spans the polygons `parts`. It has an outline only if there is a single part."""
    polygons = [convert_points(part) for part in parts]
    item = AnnotatedObject.from_polygon(label, np.concatenate(polygons))
    has_outline = len(polygons) == 1 and len(polygons[0]) >= _MIN_POLYGON_VERTICES
    return item if has_outline else replace(item, polygon=None)


def create_circle(label: str, x: float, y: float, radius: float) -> AnnotatedObject:
    angles = np.linspace(0, 2 * np.pi, _CIRCLE_VERTEX_COUNT, endpoint=False)
    return create_polygon(label, [np.column_stack([x + radius * np.cos(angles), y + radius * np.sin(angles)])])


def get_box_corners(box: Box) -> FloatArray:
    min_y, min_x, max_y, max_x = box
    return np.array([(min_y, min_x), (min_y, max_x), (max_y, max_x), (max_y, min_x)])


def format_points(points: FloatArray) -> list[list[float]]:
    """Convert points (n, 2) to the (x, y) pairs of a file: the inverse of `convert_points`."""
    pairs: list[list[float]] = np.round(points[:, ::-1].astype(float) + PIXEL_CENTRE, _COORDINATE_DECIMALS).tolist()
    return pairs


def get_outline(item: AnnotatedObject) -> FloatArray:
    return get_box_corners(item.box) if item.polygon is None else item.polygon
