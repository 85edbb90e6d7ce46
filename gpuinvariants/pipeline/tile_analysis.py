"""The particles that a detector finds in a stack, tile by tile."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuinvariants.backend import Backend, to_host
from gpuinvariants.detect.registry import TileContext
from gpuinvariants.detect.voting import compute_gradient_histogram, get_bin_factors
from gpuinvariants.io.images import ImageFile
from gpuinvariants.io.pinned_reading import read_into_pinned_memory
from gpuinvariants.pipeline.corrections import correct_window
from gpuinvariants.pipeline.plan import HISTOGRAM_STRIDE, StackPlan
from gpuinvariants.pipeline.quality_metrics import compute_quality_metrics, start_quality_statistics
from gpuinvariants.pipeline.results import TileResult, build_particle_columns, select_rows
from gpuinvariants.pipeline.settings import Analysis
from gpuinvariants.pipeline.tiling import TileBounds, get_tile_window
from gpuinvariants.pipeline.timing import StageTimer
from gpuinvariants.pipeline.volume_analysis import analyze_volume
from gpuinvariants.report.field_overview import render_field_overview
from gpuinvariants.types import FloatArray, IntArray
from gpuinvariants.volume import Volume

_HALO_RADII = 5
"""In maximum radii. A rim lies up to two radii from its candidate, and another as far again can suppress it."""
_HISTOGRAM_BINS = 4096


def _list_recorded_tiles(image: ImageFile, plan: StackPlan) -> list[TileBounds]:
    """Omit the tiles that lie in a mosaic's gap. At least one remains, which supplies the table's header."""
    return [tile for tile in plan.tiles if not image.is_gap(get_tile_window(tile))] or plan.tiles[:1]


def _compute_field_histogram(image: ImageFile, plan: StackPlan, analysis: Analysis, backend: Backend) -> IntArray:
    """Sum the tiles' gradient histograms, so that every tile uses the thresholds of the untiled field."""
    min_radius, max_radius = plan.radius
    bin_y, bin_x = get_bin_factors(plan.header, min_radius, analysis.resolved_mode)
    histogram = np.zeros(_HISTOGRAM_BINS, np.int64)
    tiles = [] if analysis.learned_detector else _list_recorded_tiles(image, plan)  # that detector has no threshold
    for tile in tiles:
        window = get_tile_window(tile, halo_after=(2 * bin_y, 2 * bin_x))
        volume = image.read(window)
        _, height, width = volume.shape
        if height >= HISTOGRAM_STRIDE * bin_y and width >= HISTOGRAM_STRIDE * bin_x:
            volume = correct_window(volume.to(backend), window, analysis, max_radius)
            histogram += to_host(compute_gradient_histogram(volume, min_radius, analysis.resolved_mode))[0]
    return backend.transfer_array(histogram)


def _get_halo(plan: StackPlan, analysis: Analysis) -> tuple[int, int]:
    """Return the halo (y, x) in pixels, as whole multiples of the bin factors."""
    if detector := analysis.learned_detector:
        return detector.settings.get_tile_halo(plan.header)
    min_radius, max_radius = plan.radius
    bin_factors = get_bin_factors(plan.header, min_radius, analysis.resolved_mode)
    halo_y, halo_x = (
        math.ceil(_HALO_RADII * max_radius / pixel_size / bin_factor) * bin_factor
        for pixel_size, bin_factor in zip(plan.header.spacing[1:], bin_factors, strict=True)
    )
    return halo_y, halo_x


def find_rows_in_tile(centres: FloatArray, tile: TileBounds, header: Volume) -> IntArray:
    """Return the indices of the centres in `tile`. A centre outside the field belongs to the nearest tile."""
    pixels = np.clip(np.rint(centres[:, 1:] / header.spacing[1:]), 0, np.array(header.shape[1:]) - 1)
    starts = [bounds.start for bounds in tile]
    stops = [bounds.stop for bounds in tile]
    return np.flatnonzero(((pixels >= starts) & (pixels < stops)).all(axis=1))


def analyze_tiles(
    image: ImageFile, plan: StackPlan, analysis: Analysis, backend: Backend, render_overview: bool
) -> Iterator[TileResult]:
    """Yield the particles of each tile. The overview of a tiled field shows its first tile that has particles."""
    max_radius = plan.radius[1]
    is_tiled = len(plan.tiles) > 1
    halo = _get_halo(plan, analysis)
    timer = StageTimer()
    with timer.time_stage("detect"):
        histogram = _compute_field_histogram(image, plan, analysis, backend) if is_tiled else None

    for tile in _list_recorded_tiles(image, plan):
        window = get_tile_window(tile, halo, halo)
        origin_y, origin_x = (
            bounds.start * pixel_size for bounds, pixel_size in zip(window[1:], plan.header.spacing[1:], strict=True)
        )
        context = None if histogram is None else TileContext((origin_y, origin_x), histogram)
        with timer.time_stage("read"):
            host_volume = read_into_pinned_memory(image.read(window), backend)
            volume = host_volume.to(backend)
        with timer.time_stage("measure"):
            wait_for_statistics = start_quality_statistics(volume, analysis.resolved_mode)
        with timer.time_stage("read"):
            volume = correct_window(volume, window, analysis, max_radius)
        particles, prediction, measurements, crops = analyze_volume(
            volume, analysis, plan.radius, timer, context, host_volume=host_volume, with_crops=True
        )
        assert crops is not None

        with timer.time_stage("measure"):
            field_particles = replace(particles, centres=particles.centres + np.array([0, origin_y, origin_x]))
            rows = find_rows_in_tile(field_particles.centres, tile, plan.header)
            counted = plan.is_in_counting_frame(field_particles.centres)
            columns = select_rows(build_particle_columns(field_particles, counted, prediction, measurements), rows)
            overview = None
            if render_overview and (len(rows) or not is_tiled):
                # A deferred flat field costs the host nothing. Any other correction is downloaded, not repeated.
                is_raw = volume.shading or not (analysis.flat_field or analysis.background)
                picture = correct_window(host_volume, window, analysis, max_radius) if is_raw else volume.to("cpu")
                overview = render_field_overview(picture, particles[rows]).move_by(origin_y, origin_x)
                render_overview = False
            del volume  # frees the device's copy
            statistics = wait_for_statistics()
            quality = compute_quality_metrics(host_volume, statistics, particles, plan.radius, (origin_y, origin_x))
        yield TileResult(columns, [crops[row] for row in rows], timer.seconds, overview, quality)
        timer = StageTimer()
