"""QuPath's GeoJSON: a file for each image, named after it, with coordinates in pixels."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpuinvariants.io.annotations.field import AnnotatedField, AnnotatedObject, find_points_in_polygons
from gpuinvariants.io.annotations.files import FileIndex
from gpuinvariants.io.annotations.source import (
    ImageAnnotations,
    create_box,
    create_polygon,
    format_points,
    get_outline,
    load_json,
    translate_errors,
)
from gpuinvariants.types import FloatArray

_IGNORED_CLASS_SUFFIX = "*"
_REGION_CLASS = "region*"
_IGNORE_CLASS = "Ignore*"
_SUBCLASS_SEPARATOR = ": "
_FEATURE_TYPE = re.compile(rb'"type"\s*:\s*"Feature(Collection)?"')
_NAME_SUFFIX = re.compile(r"[-_. ](annotations?|detections?|objects)$", re.IGNORECASE)  # from export scripts
# An unclassified outline delimits the annotated area if its radius is this many times that of the objects in it.
_MIN_REGION_RADIUS_RATIO = 3


def find_annotation_files(index: FileIndex) -> list[Path]:
    return index.find_files(".geojson", lambda contents: True) + index.find_files(".json", _FEATURE_TYPE.search)


def _list_features(document: Any) -> Iterator[dict[str, Any]]:
    """QuPath writes a feature collection, a list of features or one feature, optionally with nested children."""
    if isinstance(document, list):
        for feature in document:
            yield from _list_features(feature)
    elif document["type"] == "FeatureCollection":
        yield from _list_features(document["features"])
    else:
        yield document
        yield from _list_features((document.get("properties") or {}).get("childObjects") or [])


def _read_class_name(properties: dict[str, Any]) -> str:
    classification = properties.get("classification") or ""
    if isinstance(classification, dict):
        classification = classification.get("name") or classification.get("names") or ""
    return classification if isinstance(classification, str) else _SUBCLASS_SEPARATOR.join(classification)


def _read_geometry(geometry: dict[str, Any], label: str) -> list[AnnotatedObject]:
    """Each point is an object, and so is each part of a multipolygon. Holes are filled."""
    match geometry["type"]:
        case "Point":
            return [create_box(label, geometry["coordinates"][:2])]
        case "MultiPoint":
            return [create_box(label, point[:2]) for point in geometry["coordinates"]]
        case "Polygon":
            return [create_polygon(label, [[point[:2] for point in geometry["coordinates"][0]]])]
        case "MultiPolygon":
            parts = [{"type": "Polygon", "coordinates": rings} for rings in geometry["coordinates"]]
        case "GeometryCollection":
            parts = geometry["geometries"]
        case "LineString" | "MultiLineString" if not label:
            return []  # a ruler
        case geometry_type:
            raise ValueError(f"a {geometry_type} does not mark an object: use an area or a point")
    return _drop_fragments([item for part in parts for item in _read_geometry(part, label)])


def _drop_fragments(parts: list[AnnotatedObject]) -> list[AnnotatedObject]:
    """Remove the specks that the brush and wand tools leave beside an object."""
    max_radius = max((part.radius for part in parts if part.polygon is not None), default=0)
    return [part for part in parts if part.polygon is None or _MIN_REGION_RADIUS_RATIO * part.radius >= max_radius]


def _is_annotated_region(item: AnnotatedObject, centres: FloatArray, radii: FloatArray) -> bool:
    """Return whether `item` is an unclassified outline around classified objects with these `centres` and `radii`."""
    if item.label or item.polygon is None:
        return False
    is_inside = find_points_in_polygons(centres, [item.polygon])
    is_much_smaller = _MIN_REGION_RADIUS_RATIO * np.nan_to_num(radii[is_inside]) < item.radius
    return bool(is_much_smaller.any())


def _separate_annotated_regions(annotations: ImageAnnotations) -> None:
    """Move the unclassified outlines around classified objects from `objects` to `annotated_regions`."""
    classified_objects = [item for item in annotations.objects if item.label]
    centres = np.array([item.centre for item in classified_objects]).reshape(-1, 2)
    radii = np.array([item.radius for item in classified_objects])
    objects = []
    for item in annotations.objects:
        if item.polygon is not None and _is_annotated_region(item, centres, radii):
            annotations.annotated_regions.append(item.polygon)
        else:
            objects.append(item)
    annotations.objects = objects


def _add_feature(annotations: ImageAnnotations, feature: dict[str, Any]) -> None:
    properties = feature.get("properties") or {}
    geometry = feature["geometry"]
    if geometry is None or properties.get("objectType") == "root":
        return
    label = _read_class_name(properties).strip()
    layer = (geometry.get("plane") or {}).get("z")
    is_ignored = label.endswith(_IGNORED_CLASS_SUFFIX)
    for item in _read_geometry(geometry, label):
        if item.polygon is not None and label.casefold() == _REGION_CLASS:
            annotations.annotated_regions.append(item.polygon)
        elif item.polygon is not None and is_ignored:
            annotations.ignored_regions.append(item.polygon)
        else:
            annotations.add_object(replace(item, is_ignored=is_ignored, layer=None if layer is None else int(layer)))


def read_annotations(paths: Sequence[Path], index: FileIndex) -> Iterator[ImageAnnotations]:
    for path in paths:
        with translate_errors(path):
            features = list(_list_features(load_json(path)))
            annotations = ImageAnnotations(path, index.find_image(path, path.stem, _NAME_SUFFIX.sub("", path.stem)))
        for number, feature in enumerate(features, start=1):
            with translate_errors(path, f"feature {number}"):
                _add_feature(annotations, feature)
        _separate_annotated_regions(annotations)
        yield annotations


def _format_feature(polygon: FloatArray, class_name: str, item: AnnotatedObject | None = None) -> dict[str, Any]:
    points = format_points(polygon)
    geometry: dict[str, Any] = {"type": "Polygon", "coordinates": [[*points, points[0]]]}
    properties: dict[str, Any] = {"objectType": "annotation", "classification": {"name": class_name}}
    if item and item.layer:
        geometry["plane"] = {"c": -1, "z": item.layer, "t": 0}
    if item and item.particle_id is not None:
        properties["measurements"] = {"particle id": item.particle_id}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def write_annotations(directory: Path, fields: Sequence[AnnotatedField], classes: Sequence[str]) -> None:
    """Write a feature collection for each field."""
    for field in fields:
        features = [_format_feature(get_outline(item), item.label, item) for item in field.objects]
        features += [_format_feature(region, _IGNORE_CLASS) for region in field.ignored_regions]
        document = {"type": "FeatureCollection", "features": features}
        (directory / f"{field.name}.geojson").write_text(json.dumps(document), "utf-8")
