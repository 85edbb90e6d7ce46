"""Detect, outline, measure and classify: from snapshots of layers to a Labels layer. They run in any thread."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd

from gpuinvariants.backend import choose_backend
from gpuinvariants.errors import InputError
from gpuinvariants.io.images import FULL_WINDOW, Reading, Window
from gpuinvariants.io.label_images import ParticleRaster
from gpuinvariants.learning.regions import measure_regions
from gpuinvariants.napari_plugin.layers import RASTERS_KEY, LayerData, LayerSnapshot
from gpuinvariants.napari_plugin.lazy_arrays import WindowedArray, create_label_levels
from gpuinvariants.napari_plugin.masks import (
    find_unedited_particles,
    get_label_reader,
    iterate_mask_batches,
    iterate_tile_batches,
    split_binary_layer,
)
from gpuinvariants.napari_plugin.options import Options
from gpuinvariants.napari_plugin.tables import INDEX_COLUMN, create_class_colormap, create_table, merge_tables
from gpuinvariants.particles import Particles
from gpuinvariants.pipeline import stages
from gpuinvariants.pipeline.fields import Field
from gpuinvariants.pipeline.masks import validate_shape
from gpuinvariants.pipeline.plan import plan_stack
from gpuinvariants.pipeline.region_statistics import measure_label_image
from gpuinvariants.pipeline.results import get_prediction_columns
from gpuinvariants.pipeline.settings import Analysis
from gpuinvariants.pipeline.tile_analysis import analyze_tiles
from gpuinvariants.pipeline.timing import StageTimer
from gpuinvariants.pipeline.volume_analysis import classify_particles
from gpuinvariants.types import Array, IntArray, Mode, Unit

MAX_EDITABLE_VOXELS = 2**28
"""A larger Labels layer is drawn on demand, and cannot be painted on."""

type ProgressCallback = Callable[[int, int], object]
"""Takes the finished and the total count of tiles or objects. It cancels the step by raising."""


def _ignore_progress(finished_count: int, total_count: int) -> None:
    pass


def _create_levels(read_window: Callable[[Window], IntArray], shape: tuple[int, ...]) -> list[Any]:
    if math.prod(shape) <= MAX_EDITABLE_VOXELS:
        return [np.array(read_window(FULL_WINDOW))]
    dtype = read_window((slice(1),) * 3).dtype
    return [level[0] for level in create_label_levels([read_window], shape, dtype)]


def _draw_layer(image_layer: LayerSnapshot, raster: ParticleRaster, features: pd.DataFrame, suffix: str) -> LayerData:
    return image_layer.create_labels_layer(
        _create_levels(raster.draw, raster.shape),
        suffix,
        features=features,
        colormap=create_class_colormap(features),
        metadata={RASTERS_KEY: [raster]},
    )


def _attach_features(original: LayerSnapshot, layer: LayerSnapshot, table: pd.DataFrame, suffix: str) -> LayerData:
    """Return the features for `original`, with None for its data; or a new layer if they describe other values."""
    features = merge_tables(layer.features, table)
    attributes = {"features": features, "colormap": create_class_colormap(features)}
    if layer is original and not layer.is_partial:
        return LayerData(None, attributes, "labels")
    labels = get_label_reader(layer)
    metadata = {RASTERS_KEY: [layer.raster]} if layer.raster else {}
    levels = _create_levels(labels.read_labels, labels.shape)
    return layer.create_labels_layer(levels, suffix, metadata=metadata, **attributes)


def detect_particles(
    image_layer: LayerSnapshot, options: Options, report_progress: ProgressCallback = _ignore_progress
) -> LayerData:
    """Find and outline the particles as `analyze` does, and classify them if there is a model."""
    analysis = Analysis(options.model, options.mode, options.radius, options.least_score)
    image = options.open_image(image_layer)
    plan = plan_stack(image, Field(image_layer.name, (), image.reading), analysis)
    omitted_names = () if options.model else get_prediction_columns(None, 0)
    particles: list[Particles] = []
    tables = []
    report_progress(0, len(plan.tiles))
    for tile in analyze_tiles(image, plan, analysis, choose_backend(options.backend), render_overview=False):
        values = len(particles) + 1 + np.arange(len(tile.crops))
        centres = np.column_stack([tile.columns[f"{axis}_{{unit}}"] for axis in "zyx"])
        for row, crop in enumerate(tile.crops):
            particles.append(replace(crop.particle, centres=centres[[row]], score=tile.columns["score"][[row]]))
        columns = {name: column for name, column in tile.columns.items() if name not in omitted_names}
        tables.append(create_table(values, columns, plan.header.unit))
        report_progress(len(tables), len(plan.tiles))

    features = pd.concat([table for table in tables if len(table)] or tables[:1], ignore_index=True)
    raster = ParticleRaster(plan.header, particles, range(1, len(particles) + 1), analysis.resolved_mode == "confocal")
    return _draw_layer(image_layer, raster, features, "particles")


def _tabulate_outlines(particles_by_value: Mapping[int, Particles], mode: Mode, unit: Unit) -> pd.DataFrame:
    no_particles = Particles.from_circles(np.empty((0, 3)), np.empty(0), mode)
    particles = Particles.concatenate(list(particles_by_value.values()) or [no_particles])
    z, y, x = particles.centres.T
    columns = {"z_{unit}": z, "y_{unit}": y, "x_{unit}": x, "radius_{unit}": particles.radius}
    table = create_table(np.array(list(particles_by_value), np.int64), columns | stages.measure(particles), unit)
    return table.sort_values(INDEX_COLUMN, ignore_index=True)


def outline_labels(
    image_layer: LayerSnapshot,
    labels_layer: LayerSnapshot,
    options: Options,
    report_progress: ProgressCallback = _ignore_progress,
) -> LayerData:
    """Move the border of each approximate label onto its particle's wall. The labels keep their values."""
    image = options.open_image(image_layer, requires_unit=False)
    header = image.get_header()
    labels = get_label_reader(split_binary_layer(labels_layer))
    validate_shape(labels.name, labels.shape, header)
    mode = stages.resolve_mode(header, Analysis(options.model, options.mode).mode)
    backend = choose_backend(options.backend)

    hulls: dict[int, Particles] = {}
    for batch in iterate_mask_batches(image, labels, measure_label_image(labels), mode, backend):
        hulls.update(zip(batch.values, batch.convert_to_image_coordinates(batch.particles), strict=True))
        report_progress(0, len(hulls))
    outlines: dict[int, Particles] = {}
    for batch in iterate_tile_batches(image, hulls, backend):
        particles = stages.outline(batch.volume, batch.particles)
        outlines.update(zip(batch.values, batch.convert_to_image_coordinates(particles), strict=True))
        report_progress(len(outlines), len(hulls))
    raster = ParticleRaster(header, list(outlines.values()), list(outlines), mode == "confocal")
    return _draw_layer(image_layer, raster, _tabulate_outlines(outlines, mode, header.unit), "outlines")


def measure_labels(
    image_layer: LayerSnapshot,
    labels_layer: LayerSnapshot,
    options: Options,
    report_progress: ProgressCallback = _ignore_progress,
) -> LayerData:
    """Add the columns of `measure_regions` to the labels' features."""
    image = options.open_image(image_layer, requires_unit=False)
    header = image.get_header()
    header.spacing  # noqa: B018 (raises for a missing z spacing, under the layer's name)
    layer = split_binary_layer(labels_layer)
    labels = layer.open_image(Reading())
    validate_shape(layer.name, labels.shape, header)
    columns = measure_regions(
        cast(Array, WindowedArray(labels)),
        cast(Array, WindowedArray(image)),
        header.voxel_size,
        axes="SZYX" if header.rgb else "CZYX",
        invariants=options.invariants,
        mode=options.mode,
        backend=options.backend,
        progress=report_progress,
        pixels=header.in_pixels,
        channel=options.channel if image.channel_count > 1 else None,
    )
    table = pd.DataFrame(columns).rename(columns={"label": INDEX_COLUMN})
    return _attach_features(labels_layer, layer, table, "measured")


def classify_labels(
    image_layer: LayerSnapshot,
    labels_layer: LayerSnapshot,
    options: Options,
    report_progress: ProgressCallback = _ignore_progress,
) -> LayerData:
    """Add the model's classes to the labels' features.

    An object that is as this plugin outlined it is classified in its surroundings, as by `analyze`. Any other is
    isolated by its mask, as by `analyze --masks`.
    """
    model = options.model
    if model is None:
        raise InputError("Classifying needs a model. Select a file that `gpuinvariants train` wrote.")
    model.check_mode(options.mode)
    image = options.open_image(image_layer)
    header = image.get_header()
    model.check_volume(header)
    layer = split_binary_layer(labels_layer)
    labels = get_label_reader(layer)
    validate_shape(labels.name, labels.shape, header)
    backend = choose_backend(options.backend)

    regions = measure_label_image(labels)
    values = regions.labels
    raster = layer.raster
    outlines: dict[int, Particles] = {}
    if raster and (raster.shape, raster.header.spacing, raster.is_3d) == (
        labels.shape,
        header.spacing,
        model.mode == "confocal",
    ):
        outlines = find_unedited_particles(raster, labels, regions)
    batches = iterate_tile_batches(image, outlines, backend)
    if len(outlines) < len(values):
        other_regions = regions.select_geometry(np.flatnonzero(~np.isin(values, list(outlines))))
        batches = itertools.chain(batches, iterate_mask_batches(image, labels, other_regions, model.mode, backend))

    tables = []
    finished_count = 0
    for batch in batches:
        _, prediction = classify_particles(batch.volume, batch.particles, model, StageTimer())
        tables.append(create_table(np.array(batch.values), get_prediction_columns(prediction, 0), header.unit))
        finished_count += len(batch.values)
        report_progress(finished_count, len(values))
    table = pd.concat(tables or [create_table(values, get_prediction_columns(None, 0), header.unit)])
    return _attach_features(labels_layer, layer, table.sort_values(INDEX_COLUMN, ignore_index=True), "classified")
