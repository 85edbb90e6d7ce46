"""A result directory as layers: its images, and its particles with a person's edits applied."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
from napari.utils.notifications import show_warning

from gpuinvariants.errors import InputError
from gpuinvariants.io.annotations.field import AnnotatedField
from gpuinvariants.io.images import Reading, Window, open_image
from gpuinvariants.io.label_images import ParticleRaster
from gpuinvariants.io.particle_table import read_particle_table
from gpuinvariants.napari_plugin.layers import RASTERS_KEY, LayerData
from gpuinvariants.napari_plugin.lazy_arrays import create_label_levels, create_lazy_array, list_pyramid_steps
from gpuinvariants.napari_plugin.tables import INDEX_COLUMN, create_class_colormap, create_table
from gpuinvariants.pipeline.result_fields import ResultField, iterate_result_fields
from gpuinvariants.pipeline.review import ReviewedResult, read_reviewed_result
from gpuinvariants.types import Array
from gpuinvariants.volume import Volume

_CHANNEL_COLORMAPS = ("green", "magenta", "cyan", "yellow", "red", "blue")


class _ImageFormat(NamedTuple):
    level_shapes: tuple[tuple[int, int, int], ...]
    channel_count: int
    is_rgb: bool
    dtype: np.dtype[Any]


def _read_image_format(result_field: ResultField) -> _ImageFormat | None:
    """Return None if the image is missing, unreadable, or no longer of the shape that was analysed."""
    field = result_field.field
    try:
        with open_image(field.paths, field.get_reading(Reading())) as image:
            if image.shape != result_field.header.shape:
                return None
            levels = [image, *(level for level in image.get_levels() if level.shape[0] == image.shape[0])]
            level_shapes = tuple(level.shape for level in levels)
            dtype = image.source.dtype.newbyteorder("=")
            return _ImageFormat(level_shapes, image.channel_count, image.get_header().rgb, dtype)
    except InputError, OSError:
        return None


def _read_window(fields: Sequence[AnnotatedField], shape: tuple[int, ...], position: int, window: Window) -> Array:
    """Read from the pyramid level of `shape`. No file stays open, since a layer has no event for closing it."""
    field = fields[position]
    with open_image(field.paths, field.get_reading(Reading())) as image:
        level = image if image.shape == shape else next(level for level in image.get_levels() if level.shape == shape)
        return np.array(level.read_pixels(window))


def _create_image_levels(fields: Sequence[AnnotatedField], image_format: _ImageFormat) -> list[da.Array]:
    """Return the pyramid (position, channel, z, y, x): the file's levels, then subsamples of its coarsest."""
    shapes = image_format.level_shapes
    levels = [(shape, 1) for shape in shapes[:-1]] + [(shapes[-1], step) for step in list_pyramid_steps(shapes[-1][1:])]
    return [
        create_lazy_array(
            functools.partial(_read_window, fields, shape),
            (len(fields), image_format.channel_count, *shape),
            image_format.dtype,
            step,
        )
        for shape, step in levels
    ]


def _create_layer(levels: Sequence[Any], header: Volume, layer_type: str, **attributes: Any) -> LayerData:
    """`levels` are (position, z, y, x), with RGB samples after them. A single position or layer loses its axis."""
    is_kept = [levels[0].shape[0] > 1, levels[0].shape[1] > 1, True, True]
    arrays = [level[tuple(slice(None) if keep else 0 for keep in is_kept)] for level in levels]
    spatial_scale = header.voxel_size if header.calibrated else header.spacing
    per_axis_attributes = {
        "axis_labels": ("position", "z", "y", "x"),
        "scale": (1.0, *spatial_scale),
        "units": ("pixel", *["um" if header.calibrated else "pixel"] * 3),
    }
    for name, values in per_axis_attributes.items():
        attributes[name] = tuple(itertools.compress(values, is_kept))
    attributes["multiscale"] = len(arrays) > 1
    return LayerData(arrays if len(arrays) > 1 else arrays[0], attributes, layer_type)


def _create_image_layers(
    result_fields: Sequence[ResultField], image_format: _ImageFormat, name: str
) -> list[LayerData]:
    header = result_fields[0].header
    levels = _create_image_levels([result_field.field for result_field in result_fields], image_format)
    if image_format.is_rgb:
        return [_create_layer([da.moveaxis(level, 1, -1) for level in levels], header, "image", name=name, rgb=True)]
    layers = []
    for channel, colormap in zip(range(image_format.channel_count), itertools.cycle(_CHANNEL_COLORMAPS)):
        layer = _create_layer([level[:, channel] for level in levels], header, "image", name=name, rgb=False)
        if image_format.channel_count > 1:
            layer.attributes.update(name=f"{name} channel {channel}", colormap=colormap, blending="additive")
        layers.append(layer)
    return layers


def _create_features(result: ReviewedResult, result_fields: Sequence[ResultField]) -> pd.DataFrame:
    ids = np.array([item.particle_id for part in result_fields for item in part.field.objects], np.int64)
    particles = result.particles.select_rows(result.particles.ids.searchsorted(ids))
    object_counts = [len(part.field.objects) for part in result_fields]
    z, y, x = particles.centres.T
    columns = {
        "label": particles.label,
        "model_label": particles.model_label,
        "reviewed": particles.is_reviewed,
        "counted": particles.counted,
        "id": ids,
        "stack": np.repeat([part.field.name for part in result_fields], object_counts),
        "position": np.repeat(np.arange(len(result_fields)), object_counts),
        "z_{unit}": z,
        "y_{unit}": y,
        "x_{unit}": x,
        "radius_{unit}": particles.radius,
        "best_label": particles.best_label,
        "certainty": particles.certainty,
    }
    return create_table(ids + 1, columns, result.run["settings"]["unit"])


def _create_labels_layer(result: ReviewedResult, result_fields: Sequence[ResultField], name: str) -> LayerData:
    header = result_fields[0].header
    features = _create_features(result, result_fields)
    is_3d = result.run["settings"]["mode"] == "confocal"
    values = iter(features[INDEX_COLUMN].tolist())
    rasters = [
        ParticleRaster(part.header, part.particles, list(itertools.islice(values, len(part.particles))), is_3d)
        for part in result_fields
    ]
    dtype = np.result_type(*{raster.dtype for raster in rasters})
    levels = [
        da.broadcast_to(level, (len(rasters), header.shape[0], *level.shape[2:]))
        for level in create_label_levels([raster.draw for raster in rasters], rasters[0].shape, dtype)
    ]
    return _create_layer(
        levels,
        header,
        "labels",
        name=f"{name} particles",
        features=features,
        colormap=create_class_colormap(features),
        metadata={RASTERS_KEY: rasters},
    )


def _restore_scores(result_field: ResultField, score_cells: Sequence[str]) -> ResultField:
    """Classification rejects dirt by the detection's score, which only particles.csv stores."""
    particles = []
    for particle, item in zip(result_field.particles, result_field.field.objects, strict=True):
        is_detected = item.particle_id is not None and item.particle_id < len(score_cells)
        score = float(score_cells[item.particle_id or 0] or 1) if is_detected else 1
        particles.append(replace(particle, score=np.array([score], np.float32)))
    return replace(result_field, particles=particles)


def read_result_layers(result_directory: Path) -> list[LayerData]:
    """Return layers in which the stacks of one shape and format lie along the axis "position". No pixel is read."""
    result = read_reviewed_result(result_directory)
    score_cells = read_particle_table(result_directory, result.run).get("score", [])
    groups: dict[tuple[_ImageFormat | None, object], list[ResultField]] = {}
    missing_paths = []
    for result_field in iterate_result_fields(result_directory, result):
        image_format = _read_image_format(result_field)
        geometry = (result_field.header.shape, result_field.header.voxel_size)
        groups.setdefault((image_format, geometry), []).append(_restore_scores(result_field, score_cells))
        if image_format is None:
            missing_paths.append(result_field.field.paths[0])
    if missing_paths:
        show_warning(
            f"{len(missing_paths)} image(s) are missing or have changed, such as {missing_paths[0]}, "
            "so only their particles are shown."
        )

    layers = []
    for group_index, ((image_format, _), result_fields) in enumerate(groups.items()):
        name = result_directory.resolve().name if len(groups) == 1 else result_fields[0].field.name
        image_layers = _create_image_layers(result_fields, image_format, name) if image_format else []
        for layer in (*image_layers, _create_labels_layer(result, result_fields, name)):
            layer.attributes["visible"] = group_index == 0  # the groups would hide each other
            layers.append(layer)
    return layers
