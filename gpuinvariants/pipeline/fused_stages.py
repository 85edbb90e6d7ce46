"""The default stages as one CUDA graph, whose results arrive with one synchronization."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuinvariants.backend import to_host
from gpuinvariants.descriptors.base import Descriptor
from gpuinvariants.detect.circles import detect_circles
from gpuinvariants.detect.overlap import FixedCapacitySelector, get_final_count
from gpuinvariants.detect.registry import TileContext
from gpuinvariants.graph_cache import capture_graph
from gpuinvariants.io.crop_cutting import count_window_values, start_packing, unpack_crops
from gpuinvariants.io.crops import compute_crop_windows, estimate_crop_size
from gpuinvariants.particles import Particles
from gpuinvariants.pipeline import stages
from gpuinvariants.pipeline.crowding import estimate_particle_count
from gpuinvariants.pipeline.results import VolumeResult
from gpuinvariants.pipeline.settings import Analysis
from gpuinvariants.types import FloatArray, IntArray, RadiusRange
from gpuinvariants.volume import Volume

_CAPACITY_FACTORS = (1, 4, 16)
"""Of the graph's lists. If the estimate was too low the next is tried, and after the last, stage by stage."""
_PARTICLES_PER_CAPACITY_FACTOR = 32
_MAX_FUSED_AREA = 30_000
"""In squares of the minimum radius. In a larger field, the padded lists cost more than synchronizing does."""
_MAX_CROP_CAPACITY = 2**26


def can_fuse_stages(volume: Volume, analysis: Analysis, radius: RadiusRange) -> bool:
    """Whether detection, segmentation and description can run as one CUDA graph."""
    _, height, width = volume.shape
    _, dy, dx = volume.spacing
    return (
        volume.backend.name == "cuda"
        and analysis.resolved_mode == "transmitted"
        and analysis.detector == "votes"
        and analysis.learned_detector is None
        and analysis.segmenter == "path"
        and (analysis.model is None or analysis.model.descriptor.supports_graph_capture)
        and height * dy * width * dx < _MAX_FUSED_AREA * radius[0] ** 2
    )


def list_capacity_factors(host_volume: Volume | None, radius: RadiusRange) -> Sequence[int]:
    """Return the factors to try. They depend on this stack alone, because the padding affects a result's last bits."""
    expected_count = 0.0 if host_volume is None else estimate_particle_count(host_volume, radius)
    factors = [factor for factor in _CAPACITY_FACTORS if factor * _PARTICLES_PER_CAPACITY_FACTOR >= expected_count]
    return factors or _CAPACITY_FACTORS[-1:]


@dataclass(frozen=True, eq=False)
class PaddedResult:
    """The graph's outputs. Each costs the host a copy and a download, so those of one dtype share an array."""

    table: FloatArray
    """For each particle its centre, its border, its score, and the measurements."""
    measurement_names: tuple[str, ...]
    windows: IntArray
    """Of the crops. Those of the padding are empty."""
    features: FloatArray | None
    valid_counts: IntArray
    capacities: tuple[int, ...]
    """With `valid_counts`, for each successive candidate list."""


def enqueue_results(
    volume: Volume,
    particles: Particles,
    descriptor: Descriptor | None,
    valid_counts: Sequence[IntArray],
    capacities: Sequence[int],
) -> PaddedResult:
    """Describe, measure and locate the crops of padded, outlined particles, as the last part of a graph."""
    backend = volume.backend
    xp = backend.xp

    def describe_particles() -> Iterator[tuple[str, Any]]:
        yield "features", descriptor.describe(volume, particles) if descriptor else None

    def tabulate_particles() -> Iterator[tuple[str, Any]]:
        measurements = stages.measure(particles)
        columns = [particles.centres, particles.border, xp.stack([particles.score, *measurements.values()], axis=1)]
        yield "table", xp.concatenate(columns, axis=1)
        yield "measurement_names", tuple(measurements)

    def locate_crops() -> Iterator[tuple[str, Any]]:
        is_valid = backend.get_constant(np.arange, len(particles)) < valid_counts[-1]
        yield "windows", compute_crop_windows(volume, particles) * is_valid[:, None]

    outputs = dict(backend.run_parallel_branches(describe_particles(), tabulate_particles(), locate_crops()))
    return PaddedResult(**outputs, valid_counts=xp.stack(valid_counts), capacities=tuple(capacities))


@capture_graph
def enqueue_stages(
    volume: Volume,
    radius: RadiusRange,
    min_score: float,
    tile: TileContext | None,
    descriptor: Descriptor | None,
    capacity_factor: int,
) -> PaddedResult:
    selector = FixedCapacitySelector(capacity_factor)
    particles = stages.outline(volume, detect_circles(volume, radius, min_score, tile, selector))
    return enqueue_results(volume, particles, descriptor, selector.counts, selector.capacities)


def choose_crop_capacity(volume: Volume, radius: RadiusRange, capacity_factor: int) -> int:
    """Return enough values for a full list of particles in the middle of the `radius` range."""
    particle_count = capacity_factor * _PARTICLES_PER_CAPACITY_FACTOR
    return min(particle_count * estimate_crop_size(volume, sum(radius) / 2), _MAX_CROP_CAPACITY)


def download_results(
    volume: Volume, padded: PaddedResult, scores: Sequence[FloatArray], crop_capacity: int | None
) -> tuple[VolumeResult, list[FloatArray]] | None:
    """Return the valid rows of `padded` and `scores` with one synchronization, or None if a list overflowed.

    The result has no prediction, and has crops only if they fit into `crop_capacity` values.
    """
    wait_for_crops = start_packing(volume, padded.windows, crop_capacity) if crop_capacity else None
    valid_counts, *padded_arrays = to_host(padded.valid_counts, padded.table, padded.windows, *scores)

    particle_count = get_final_count(valid_counts.tolist(), padded.capacities)
    if particle_count is None:
        return None
    table, windows, *host_scores = (array[:particle_count] for array in padded_arrays)
    score_column = -1 - len(padded.measurement_names)
    particles = Particles(table[:, :3], table[:, 3:score_column], table[:, score_column])
    measurements = dict(zip(padded.measurement_names, table[:, score_column + 1 :].T, strict=True))
    crops = None
    if wait_for_crops and crop_capacity and count_window_values(volume, windows).sum() <= crop_capacity:
        crops = unpack_crops(volume, particles, windows, wait_for_crops())
    return VolumeResult(particles, None, measurements, crops), host_scores


def run_fused_stages(
    volume: Volume,
    analysis: Analysis,
    radius: RadiusRange,
    tile: TileContext | None,
    capacity_factor: int,
    *,
    with_crops: bool,
) -> VolumeResult | None:
    """Enqueue all stages behind the upload, and synchronize once. Return None if `capacity_factor` was too small."""
    model = analysis.model
    if model:
        model.check_volume(volume)
    descriptor = model.descriptor if model else None
    padded = enqueue_stages(volume, radius, analysis.least_score, tile, descriptor, capacity_factor)
    scores = model.compute_scores(padded.features) if model and padded.features is not None else ()
    crop_capacity = choose_crop_capacity(volume, radius, capacity_factor) if with_crops else None
    download = download_results(volume, padded, scores, crop_capacity)
    if download is None:
        return None
    result, host_scores = download
    if model and len(result.particles):
        return result._replace(prediction=model.decide(host_scores, result.particles.score))
    return result
