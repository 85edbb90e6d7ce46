"""COCO: JSON files with the lists "images", "categories" and "annotations"."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from gpuinvariants.io.annotations.field import AnnotatedField, AnnotatedObject
from gpuinvariants.io.annotations.files import FileIndex
from gpuinvariants.io.annotations.source import (
    PIXEL_CENTRE,
    ImageAnnotations,
    create_box,
    create_polygon,
    format_points,
    get_box_corners,
    get_outline,
    load_json,
    translate_errors,
)
from gpuinvariants.types import FloatArray

# A compressed run length is a sequence of characters, each with five bits of the value, least significant first.
_CHARACTER_OFFSET = 48
_VALUE_BIT_COUNT = 5
_VALUE_MASK = 0x1F
_SIGN_BIT = 0x10
_CONTINUATION_BIT = 0x20


def _is_coco(contents: bytes) -> bool:
    has_images = b'"images"' in contents and b'"file_name"' in contents
    has_objects = b'"annotations"' in contents and b'"category_id"' in contents
    return has_objects or (has_images and b'"caption"' not in contents)


def find_annotation_files(index: FileIndex) -> list[Path]:
    return index.find_files(".json", _is_coco)


def _decode_run_lengths(text: str) -> list[int]:
    """From the fourth on, a run length is stored as its difference from the last run of the same value."""
    run_lengths: list[int] = []
    value = 0
    shift = 0
    for character in text:
        code = ord(character) - _CHARACTER_OFFSET
        value |= (code & _VALUE_MASK) << shift
        shift += _VALUE_BIT_COUNT
        if not code & _CONTINUATION_BIT:
            if code & _SIGN_BIT:
                value -= 1 << shift
            run_lengths.append(value + run_lengths[-2] if len(run_lengths) > 2 else value)
            value = 0
            shift = 0
    return run_lengths


def _trace_run_lengths(counts: str | list[int], shape: tuple[int, int]) -> list[FloatArray]:
    """Return the outlines (x, y) of a mask whose runs go down the columns and start with background."""
    height, width = shape
    run_lengths = np.array(_decode_run_lengths(counts) if isinstance(counts, str) else counts, np.int64)
    if run_lengths.min() < 0 or run_lengths.sum() != height * width:
        raise ValueError(f"its run lengths do not cover the image's {width} x {height} pixels")
    if len(run_lengths) < 2:
        return []
    # Only the columns that hold the object are decoded.
    first_column = run_lengths[0] // height
    run_lengths[0] %= height
    if len(run_lengths) % 2:
        run_lengths[-1] %= height
    mask = np.repeat((np.arange(len(run_lengths)) % 2).astype(np.uint8), run_lengths).reshape(-1, height).T
    # Contours pass through pixel centres. Those of the mask at twice its size are rounded to its pixels' corners.
    enlarged_mask = mask.repeat(2, axis=0).repeat(2, axis=1)
    contours, _ = cv2.findContours(enlarged_mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return [np.floor(contour[:, 0] / 2 + PIXEL_CENTRE) + np.array([first_column, 0]) for contour in contours]


def _read_segmentation(annotation: dict[str, Any], shape: tuple[int, int]) -> list[Any]:
    segmentation = annotation.get("segmentation") or []
    if isinstance(segmentation, dict):
        return _trace_run_lengths(segmentation["counts"], shape)
    is_flat = segmentation and not isinstance(segmentation[0], list)
    return [segmentation] if is_flat else [part for part in segmentation if part]


def _create_object(annotation: dict[str, Any], label: str, parts: list[Any]) -> AnnotatedObject:
    x, y, width, height = map(float, annotation.get("bbox") or (0, 0, 0, 0))
    if width < 0 or height < 0:
        raise ValueError(f"its bbox {annotation['bbox']} has a negative width or height")
    outlined_object = create_polygon(label, parts) if parts else None
    if width or height:
        item = create_box(label, [x, y, x + width, y + height])
        return replace(item, polygon=outlined_object.polygon) if outlined_object else item
    if outlined_object:
        return outlined_object
    keypoints = np.reshape(annotation.get("keypoints") or [], (-1, 3))
    labelled_points = keypoints[keypoints[:, 2] > 0, :2]
    if len(labelled_points):
        return create_box(label, labelled_points.mean(axis=0))
    if not annotation.get("bbox"):
        raise ValueError("it has no bbox, segmentation or keypoints")
    return create_box(label, [x, y])


def _add_annotation(annotations: ImageAnnotations, annotation: dict[str, Any], label: str) -> None:
    parts = _read_segmentation(annotation, annotations.image.shape)
    item = _create_object(annotation, label, parts)
    if int(annotation.get("iscrowd") or 0):
        polygons = [create_polygon(label, [part]).polygon for part in parts]
        outlines = [polygon for polygon in polygons if polygon is not None]
        annotations.ignored_regions += outlines or [get_box_corners(item.box)]
    else:
        annotations.add_object(replace(item, is_ignored=bool(int(annotation.get("ignore") or 0))))


def _index_entries(entries: list[dict[str, Any]], list_name: str) -> dict[str, dict[str, Any]]:
    """Ids are compared as text, because some tools quote them in one list and not in another."""
    entries_by_id: dict[str, dict[str, Any]] = {}
    for entry in entries:
        if entries_by_id.setdefault(str(entry["id"]), entry) != entry:
            raise ValueError(f'"{list_name}" has the id {entry["id"]} twice')
    return entries_by_id


def _read_file(path: Path, index: FileIndex) -> Iterator[ImageAnnotations]:
    document = load_json(path)
    with translate_errors(path):
        categories = _index_entries(document["categories"], "categories")
        labels = {
            category_id: "" if category["name"] is None else str(category["name"])
            for category_id, category in categories.items()
        }
        images = _index_entries(document["images"], "images")
        annotation_entries = list(document["annotations"])

    annotations_by_image = {}
    for image_id, image in images.items():
        with translate_errors(path, f"image {image_id}"):
            annotations = ImageAnnotations(path, index.find_image(path, image["file_name"]))
            annotations.check_stated_size(image.get("width"), image.get("height"))
        annotations_by_image[image_id] = annotations

    for position, annotation in enumerate(annotation_entries, start=1):
        annotation_id = annotation.get("id", position) if isinstance(annotation, dict) else position
        with translate_errors(path, f"annotation {annotation_id}"):
            image_id = str(annotation["image_id"])
            category_id = str(annotation["category_id"])
            if image_id not in images:
                raise ValueError(f'its image_id {image_id} is not in "images"')
            if category_id not in labels:
                raise ValueError(f'its category_id {category_id} is not in "categories"')
            _add_annotation(annotations_by_image[image_id], annotation, labels[category_id])
    yield from annotations_by_image.values()


def read_annotations(paths: Sequence[Path], index: FileIndex) -> Iterator[ImageAnnotations]:
    for path in paths:
        yield from _read_file(path, index)


def _format_polygon(polygon: FloatArray) -> dict[str, Any]:
    points = np.array(format_points(polygon))
    return {
        "bbox": np.round([*points.min(axis=0), *np.ptp(points, axis=0)], 2).tolist(),
        "area": round(cv2.contourArea(points.astype(np.float32)), 2),
        "segmentation": [points.ravel().tolist()],
    }


def write_annotations(directory: Path, fields: Sequence[AnnotatedField], classes: Sequence[str]) -> None:
    """Write annotations.json, whose file names are relative to images/. An ignored region is a crowd."""
    images = []
    annotations = []
    for image_id, field in enumerate(fields, start=1):
        height, width = field.shape
        images.append({"id": image_id, "file_name": field.paths[0].name, "width": width, "height": height})
        for item in field.objects:
            keys = {"category_id": classes.index(item.label) + 1, "iscrowd": 0, "particle_id": item.particle_id}
            annotations.append({"image_id": image_id, **keys, **_format_polygon(get_outline(item))})
        annotations += [
            {"image_id": image_id, "category_id": 1, "iscrowd": 1, **_format_polygon(region)}
            for region in field.ignored_regions
        ]
    document = {
        "info": {},
        "licenses": [],
        "images": images,
        "categories": [{"id": number, "name": name} for number, name in enumerate(classes, start=1)],
        "annotations": [{"id": number, **annotation} for number, annotation in enumerate(annotations, start=1)],
    }
    (directory / "annotations.json").write_text(json.dumps(document), "utf-8")
