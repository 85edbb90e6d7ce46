"""The objects of a stack's label image, as particles."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuinvariants.backend import Backend
from gpuinvariants.classify.classifier import Prediction
from gpuinvariants.execution.workers import map_in_threads
from gpuinvariants.io.images import FULL_WINDOW, ImageFile, Window
from gpuinvariants.particles import Particles
from gpuinvariants.pipeline.corrections import correct_window
from gpuinvariants.pipeline.cutouts import CutoutJob, choose_thread_count, plan_cutouts
from gpuinvariants.pipeline.masks import open_masks
from gpuinvariants.pipeline.plan import StackPlan
from gpuinvariants.pipeline.region_statistics import RegionStatistics, measure_label_image
from gpuinvariants.pipeline.results import ParticleColumns, TileResult, build_particle_columns, select_rows
from gpuinvariants.pipeline.settings import Analysis
from gpuinvariants.pipeline.timing import StageTimer
from gpuinvariants.pipeline.volume_analysis import classify_particles
from gpuinvariants.report.field_overview import render_field_overview
from gpuinvariants.types import Mode
from gpuinvariants.volume import Volume


class _BatchResult(NamedTuple):
    tile: TileResult
    particles: Particles
    """In the field's coordinates."""


def _build_columns(
    regions: RegionStatistics, particles: Particles, prediction: Prediction | None, plan: StackPlan
) -> tuple[ParticleColumns, Particles]:
    """Return the columns and the particles in the field's coordinates. Sizes and axes come from the mask."""
    centres = regions.centroids * plan.header.spacing
    particles = replace(particles, centres=centres)
    columns = build_particle_columns(particles, plan.is_in_counting_frame(centres), prediction)
    is_3d = particles.mode == "confocal"
    columns |= regions.measure_shapes(plan.header.spacing, is_3d)
    columns["radius_{unit}"] = columns["diameter_{unit}"] / 2
    columns["mask_label"] = regions.labels.astype(np.uint64)
    size_column = "volume_{unit}3" if is_3d else "area_{unit}2"
    columns[f"mask_{size_column}"] = columns[size_column]
    return columns, particles


def _analyze_batch(cut_objects: CutoutJob, plan: StackPlan, analysis: Analysis) -> _BatchResult:
    timer = StageTimer()
    with timer.time_stage("outline"):
        batch = cut_objects()
    particles, prediction = classify_particles(batch.volume, batch.particles, analysis.model, timer)
    crops = batch.encode_crops(plan.header, particles)
    columns, field_particles = _build_columns(batch.regions, particles, prediction, plan)
    return _BatchResult(TileResult(columns, crops, timer.seconds), field_particles)


def _create_empty_batch(regions: RegionStatistics, plan: StackPlan, mode: Mode) -> _BatchResult:
    """It supplies the table's header."""
    particles = Particles.from_circles(np.empty((0, 3)), np.empty(0), mode)
    columns, particles = _build_columns(regions, particles, None, plan)
    return _BatchResult(TileResult(columns, crops=[], seconds={}), particles)


def _merge_batches(batches: Sequence[_BatchResult]) -> _BatchResult:
    """Concatenate batches and sort their objects by label."""
    tiles = [batch.tile for batch in batches]
    columns = {name: np.concatenate([tile.columns[name] for tile in tiles]) for name in tiles[0].columns}
    crops = [crop for tile in tiles for crop in tile.crops]
    particles = Particles.concatenate([batch.particles for batch in batches])
    timer = StageTimer()
    for tile in tiles:
        timer.add_seconds(tile.seconds)
    order = np.argsort(columns["mask_label"])
    merged_tile = TileResult(select_rows(columns, order), [crops[row] for row in order], timer.seconds)
    return _BatchResult(merged_tile, particles[order])


def analyze_masks(
    image: ImageFile, masks: Path, plan: StackPlan, analysis: Analysis, backend: Backend, render_overview: bool
) -> Iterator[TileResult]:
    """Yield all objects in the order of their labels, or, above `tile_voxels`, one batch of neighbours at a time."""

    def read_window(window: Window) -> Volume:
        return correct_window(image.read(window), window, analysis, plan.radius[1], allow_deferred=False)

    with open_masks(masks, plan.header, image) as label_image:
        regions = measure_label_image(label_image)
        jobs = plan_cutouts(read_window, plan.header, label_image, regions, analysis.resolved_mode, backend)
        batches = itertools.chain(
            map_in_threads(
                lambda job: _analyze_batch(job, plan, analysis), jobs, backend, choose_thread_count(backend)
            ),
            [] if len(regions.labels) else [_create_empty_batch(regions, plan, analysis.resolved_mode)],
        )
        if math.prod(plan.header.shape) > analysis.tile_voxels:
            yield from (batch.tile for batch in batches)
            return
        tile, particles = _merge_batches(list(batches))
    overview = render_field_overview(read_window(FULL_WINDOW), particles) if render_overview else None
    yield replace(tile, overview=overview)
