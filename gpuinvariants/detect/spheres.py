"""Bright particles, solid or hollow, in a true volume: voting proposes spheres, and a surface test accepts them."""

from dataclasses import replace

import numpy as np

from gpuinvariants.detect.overlap import remove_overlaps
from gpuinvariants.detect.registry import TileContext
from gpuinvariants.detect.sphere_votes import bin_volume, propose_spheres
from gpuinvariants.graph_cache import capture_graph
from gpuinvariants.particles import Particles
from gpuinvariants.sampling.cubes import (
    compute_boundary_distances,
    cut_cubes,
    recentre_surfaces,
    sample_derivatives,
    sample_radial_profiles,
)
from gpuinvariants.sampling.patches import get_spacing_array
from gpuinvariants.sampling.polarity import has_dark_objects
from gpuinvariants.sampling.rays import EPSILON, get_sample_steps
from gpuinvariants.types import BackendName, FloatArray, RadiusRange
from gpuinvariants.volume import Volume

_RADIUS_PX = np.float32(5)
_CUBE_SIZE = 22
_BATCH_SIZES: dict[BackendName, int] = {"cpu": 64, "cuda": 8192}

_FIT_LOG_SPREADS = (0.25, 0.2, 0.15)  # one for each iteration
_FIT_SAMPLE_COUNT = 15
_ELLIPSOID_BAND_COUNT = 3
_HALF_CONFIDENCE_FRACTION = 0.15  # of the mean edge strength over all rays

_GRADIENT_SIGMA = 0.7
_MIN_ALIGNMENT = 0.5  # the cosine between the gradient and the ray at which an edge starts to count
_ALIGNMENT_RANGE = 0.35
_FULL_STRENGTH_FRACTION = 0.3  # of the surface's mean gradient
_MIN_VISIBLE_FRACTION = 0.6
_COVERAGE_EXPONENT = 2.5  # rejects tubes, whose coverage is 0.7
_MIN_CONTRAST_FRACTION = 1 / 25  # of the Sobel edge threshold

_PROPOSAL_OVERLAP = 0.35
_SURFACE_OVERLAP = 0.62
# Factors of the radius range's limits.
_MIN_PROPOSAL_RADIUS_FACTOR = 0.85
_MIN_RADIUS_FACTOR = 0.72
_MAX_RADIUS_FACTOR = 1.3


def _fit_ellipsoids(volume: Volume, spheres: Particles, log_spread: float) -> Particles:
    """Move each surface to the steepest decrease in grey value, within a factor of about exp(`log_spread`)."""
    xp = volume.backend.xp
    voxel_sizes = spheres.radius / _RADIUS_PX
    log_factors = get_sample_steps(voxel_sizes, -2.4 * log_spread, 2.4 * log_spread, _FIT_SAMPLE_COUNT)[:, None]
    radii = (spheres.border / voxel_sizes[:, None])[:, None] * xp.exp(log_factors)
    profiles = sample_radial_profiles(cut_cubes(volume, spheres.centres, voxel_sizes, _CUBE_SIZE)[None], radii)[0]

    proximity = xp.exp(-0.5 * (log_factors[1:-1] / (1.3 * log_spread)) ** 2)
    decrease = xp.maximum(profiles[:, :-2] - profiles[:, 2:], 0) * proximity
    decrease *= radii[:, 1:-1] <= (compute_boundary_distances(volume, spheres) / voxel_sizes[:, None])[:, None]
    strength = decrease.max(axis=1, keepdims=True)
    weights = xp.square(xp.square(decrease / (strength + EPSILON)))
    log_steps = (weights * log_factors[1:-1]).sum(axis=1) / (weights.sum(axis=1) + EPSILON)

    # A ray with a weak edge takes the mean step of the others.
    confidence = strength[:, 0] / (strength[:, 0] + _HALF_CONFIDENCE_FRACTION * strength.mean(axis=2) + EPSILON)
    mean_step = (log_steps * confidence).sum(axis=1, keepdims=True) / (confidence.sum(axis=1, keepdims=True) + EPSILON)
    border = spheres.border * xp.exp(mean_step + confidence * (log_steps - mean_step))
    return recentre_surfaces(spheres, border, _ELLIPSOID_BAND_COUNT)


def _score_surfaces(volume: Volume, spheres: Particles, min_contrast: FloatArray) -> tuple[Particles, FloatArray]:
    """Score each surface by the fraction that has an outward-facing edge, and return its (n,) prominence too.

    The score falls in proportion where the mean gradient, per fifth of the radius, is below `min_contrast`.
    """
    xp = volume.backend.xp
    voxel_sizes = spheres.radius / _RADIUS_PX
    cubes = cut_cubes(volume, spheres.centres, voxel_sizes, _CUBE_SIZE)
    radii = (spheres.border / voxel_sizes[:, None])[:, None] * get_sample_steps(voxel_sizes, 0.88, 1.12, 3)[:, None]
    gradient = sample_derivatives(cubes, radii, _GRADIENT_SIGMA, max_order=1)
    decrease = -(gradient * spheres.sphere.get_unit_vectors(voxel_sizes)[:, None, None]).sum(axis=0)

    is_visible = spheres.border <= compute_boundary_distances(volume, spheres)
    ray_weights = spheres.sphere.get_weights(voxel_sizes) * is_visible
    visible_fraction = xp.maximum(ray_weights.sum(axis=1), _MIN_VISIBLE_FRACTION)
    contrast = xp.maximum((decrease[:, 1] * ray_weights).sum(axis=1), 0) / visible_fraction

    cosines = decrease / (xp.sqrt((gradient * gradient).sum(axis=0)) + EPSILON)
    alignment = xp.clip((cosines - _MIN_ALIGNMENT) / _ALIGNMENT_RANGE, 0, 1)
    strength = xp.clip(decrease / (_FULL_STRENGTH_FRACTION * contrast[:, None, None] + EPSILON), 0, 1)
    coverage = xp.minimum(((alignment * strength).max(axis=1) * ray_weights).sum(axis=1) / visible_fraction, 1)
    score = coverage**_COVERAGE_EXPONENT
    score *= xp.minimum(contrast / (min_contrast + EPSILON), 1)
    return replace(spheres, score=score), score**2 * contrast * spheres.radius


@capture_graph
def _refine_batch(volume: Volume, spheres: Particles, min_contrast: FloatArray) -> tuple[Particles, FloatArray]:
    for log_spread in _FIT_LOG_SPREADS:
        spheres = _fit_ellipsoids(volume, spheres, log_spread)
    return _score_surfaces(volume, spheres, min_contrast)


def _refine_spheres(volume: Volume, spheres: Particles, min_contrast: FloatArray) -> tuple[Particles, FloatArray]:
    """Return the spheres as scored ellipsoids, and the (n,) prominence that ranks overlapping ones."""
    batch_size = _BATCH_SIZES[volume.backend.name]
    batches = (spheres[start : start + batch_size] for start in range(0, len(spheres), batch_size))
    scored_batches, prominences = zip(*(_refine_batch(volume, batch, min_contrast) for batch in batches), strict=True)
    return Particles.concatenate(scored_batches), volume.backend.xp.concatenate(prominences)


def detect_bright_spheres(volume: Volume, radius: RadiusRange, min_score: float, tile: TileContext | None) -> Particles:
    """Return the round, bright particles of a volume as approximate surfaces, by descending score.

    A volume of dark objects in a bright medium is inverted first.
    """
    min_radius, max_radius = radius
    binned_volume = bin_volume(volume, min_radius)
    if has_dark_objects(binned_volume.grey):
        binned_volume = replace(binned_volume, data=-binned_volume.data.astype(np.float32))
    proposal_radius = (_MIN_PROPOSAL_RADIUS_FACTOR * min_radius, max_radius)
    spheres, edge_threshold = propose_spheres(binned_volume, proposal_radius, tile)
    if not len(spheres):
        return spheres
    spheres = remove_overlaps(spheres, spheres.score, overlap=_PROPOSAL_OVERLAP, z=spheres.centres[:, 0])
    spheres, prominence = _refine_spheres(binned_volume, spheres, edge_threshold * _MIN_CONTRAST_FRACTION)

    is_accepted = spheres.score >= min_score
    is_accepted &= spheres.radius > _MIN_RADIUS_FACTOR * min_radius
    is_accepted &= spheres.radius < _MAX_RADIUS_FACTOR * max_radius
    is_accepted &= (compute_boundary_distances(binned_volume, spheres) > 0).all(axis=1)  # the centre is in the volume
    spheres = remove_overlaps(spheres, is_accepted * prominence, overlap=_SURFACE_OVERLAP, z=spheres.centres[:, 0])

    binning_offset = (get_spacing_array(binned_volume) - get_spacing_array(volume)) / 2
    spheres = replace(spheres, centres=spheres.centres + binning_offset)
    return spheres[volume.backend.xp.argsort(-spheres.score, kind="stable")]
