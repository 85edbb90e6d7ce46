"""A closed contour on each particle's outer wall, by dynamic programming."""

from dataclasses import replace

import numpy as np

from gpuinvariants.backend import get_backend
from gpuinvariants.graph_cache import capture_graph
from gpuinvariants.particles import Particles
from gpuinvariants.sampling.batches import map_batches
from gpuinvariants.sampling.rays import EPSILON, recentre_outlines, smooth_border
from gpuinvariants.segment.diffraction import move_inside_diffraction_rings
from gpuinvariants.segment.edge_band import ParticlePatches
from gpuinvariants.types import FloatArray
from gpuinvariants.volume import Volume

OUTLINE_RAY_COUNT = 64
INITIAL_HARMONIC_COUNT = 6
OUTLINE_HARMONIC_COUNT = 12

_WALL_SAMPLE_COUNT = 32
_HIGH_PASS_SIGMA = 4.0  # in samples; it removes haloes and shadows, which are broader than a wall
_SATURATION_FRACTION = 0.45  # of the strongest ring's gradient
_OUTWARD_BIAS_EXPONENT = 1.5


def _build_high_pass_matrix(sample_count: int, sigma: float) -> FloatArray:
    samples = np.arange(sample_count)
    blur = np.exp(-0.5 * (np.subtract.outer(samples, samples) / sigma) ** 2)
    high_pass: FloatArray = np.eye(sample_count) - blur / blur.sum(axis=1, keepdims=True)
    return high_pass.astype(np.float32)


def _trace_outer_wall(patches: ParticlePatches, guide: FloatArray, polarity: FloatArray) -> FloatArray:
    """Return the path along the outside of the wall that the border `guide` lies on or near."""
    backend = get_backend(guide)
    xp = backend.xp
    band = patches.sample_band(guide, span=(0.75, 1.5), sample_count=_WALL_SAMPLE_COUNT)
    high_pass = backend.get_constant(_build_high_pass_matrix, _WALL_SAMPLE_COUNT, _HIGH_PASS_SIGMA)
    gradient = polarity * backend.ops.mix_samples(high_pass, band.outward)

    magnitude = xp.abs(gradient)
    dilated_magnitude = xp.maximum(xp.maximum(magnitude[:, :-2], magnitude[:, 2:]), magnitude[:, 1:-1])
    strongest_ring = dilated_magnitude.mean(axis=2).max(axis=1)
    # All strong edges saturate at similar scores, so the outward bias selects the outermost.
    strength = xp.tanh(gradient / (_SATURATION_FRACTION * strongest_ring[:, None, None] + EPSILON))
    scores = strength * (band.radii / guide[:, None]) ** _OUTWARD_BIAS_EXPONENT

    # A sample outside the image gets its ring's mean score, so the path continues parallel to the guide.
    is_visible = band.radii <= patches.boundary_distances[:, None]
    visible_count = xp.maximum(is_visible.astype(np.float32).sum(axis=2, keepdims=True), guide.shape[1] / 2)
    scores = xp.where(is_visible, scores, (scores * is_visible).sum(axis=2, keepdims=True) / visible_count)
    return band.find_closed_path(scores, penalty=0.05)


def move_to_outer_wall(volume: Volume, rims: Particles) -> Particles:
    """Move each rim approximately onto the outside of its wall, from either side of the wall."""
    patches = ParticlePatches.cut(volume, rims, radius_px=22, size=88)
    wall = _trace_outer_wall(patches, rims.border, patches.detect_wall_polarity(rims.border))
    return recentre_outlines(rims, wall, harmonic_count=5)


def _trace_outlines(volume: Volume, particles: Particles) -> Particles:
    particles = replace(particles, border=smooth_border(particles.border, INITIAL_HARMONIC_COUNT, OUTLINE_RAY_COUNT))
    patches = ParticlePatches.cut(volume, particles, radius_px=28, size=112)
    polarity = patches.detect_wall_polarity(particles.border)
    wall = smooth_border(_trace_outer_wall(patches, particles.border, polarity), harmonic_count=8)

    band = patches.sample_band(wall, span=(0.89, 1.12), sample_count=17)
    path = band.find_closed_path(polarity * band.compute_saturated_strength(knee=2), penalty=0.04)
    return move_inside_diffraction_rings(volume, recentre_outlines(particles, path, OUTLINE_HARMONIC_COUNT))


@capture_graph
def segment_by_closed_path(volume: Volume, particles: Particles) -> Particles:
    """Return each particle's outer wall, as `OUTLINE_RAY_COUNT` distances from the outline's centroid."""
    return map_batches(_trace_outlines, volume, particles)
