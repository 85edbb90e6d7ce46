"""labelme: a JSON file for each image, with a list of "shapes"."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpuinvariants.io.annotations.field import AnnotatedObject
from gpuinvariants.io.annotations.files import FileIndex
from gpuinvariants.io.annotations.source import (
    ImageAnnotations,
    create_box,
    create_circle,
    create_polygon,
    get_box_corners,
    get_outline,
    load_json,
    translate_errors,
)

_IGNORE_LABEL = "__ignore__"


def _is_labelme(contents: bytes) -> bool:
    return b'"shapes"' in contents and (b'"points"' in contents or b'"imagePath"' in contents)


def find_annotation_files(index: FileIndex) -> list[Path]:
    return index.find_files(".json", _is_labelme)


def _read_shape(shape: dict[str, Any]) -> list[AnnotatedObject]:
    label = str(shape["label"] or "")
    points = np.array(shape["points"], float)
    match shape.get("shape_type") or "polygon":
        case "rectangle" | "mask":  # the points of a mask are the corners of its box
            return [create_box(label, points)]
        case "point" | "points":
            return [create_box(label, point) for point in points]
        case "circle":
            (x, y), rim_point = points
            return [create_circle(label, x, y, math.dist((x, y), rim_point))]
        case "polygon" | "oriented_rectangle" | "rotation":
            return [create_polygon(label, [points])]
        case shape_type:
            raise ValueError(f"a {shape_type!r} does not mark an object: use a rectangle, circle, polygon or point")


def _merge_parts(parts: Sequence[AnnotatedObject]) -> AnnotatedObject:
    if len(parts) == 1:
        return parts[0]
    corners = np.concatenate([get_box_corners(part.box) for part in parts])
    return replace(AnnotatedObject.from_polygon(parts[0].label, corners), polygon=None)


def read_annotations(paths: Sequence[Path], index: FileIndex) -> Iterator[ImageAnnotations]:
    for path in paths:
        document = load_json(path)
        with translate_errors(path):
            annotations = ImageAnnotations(
                path, index.find_image(path, document.get("imagePath") or path.stem, path.stem)
            )
            annotations.check_stated_size(document.get("imageWidth"), document.get("imageHeight"))
            shapes = list(document["shapes"])

        # Shapes with the same label and group_id are the parts of one object.
        parts_by_group = defaultdict[tuple[str, str], list[AnnotatedObject]](list)
        for number, shape in enumerate(shapes, start=1):
            with translate_errors(path, f"shape {number}"):
                for item in _read_shape(shape):
                    if item.label == _IGNORE_LABEL:
                        annotations.ignored_regions.append(get_outline(item))
                        continue
                    annotations.add_object(item)
                    if shape.get("group_id") is not None and not math.isnan(item.radius):
                        parts_by_group[item.label, str(shape["group_id"])].append(annotations.objects.pop())
        annotations.objects += map(_merge_parts, parts_by_group.values())
        yield annotations
