"""The "snake" segmenter: active contours in the gradient vector flow of weighted edges (thesis 8.3).

A snake's points move along rays, so only the radial flow in a band around the initial border is needed. All the snakes
of a stack step together.
"""

import math
from dataclasses import replace

import numpy as np

from gpuinvariants.backend import get_backend
from gpuinvariants.particles import Particles
from gpuinvariants.sampling.rays import EPSILON, get_sample_steps, recentre_outlines, smooth_border
from gpuinvariants.segment.closed_path import INITIAL_HARMONIC_COUNT, OUTLINE_HARMONIC_COUNT, OUTLINE_RAY_COUNT
from gpuinvariants.segment.edge_band import EdgeBand, ParticlePatches
from gpuinvariants.types import FloatArray
from gpuinvariants.volume import Volume

_LOG_SPAN = 0.24  # the band's half-width, as the logarithm of a ratio of radii
_SAMPLE_COUNT = 27
_FLOW_SAMPLE_COUNT = _SAMPLE_COUNT - 1  # the flow lies between the samples
_PROXIMITY_DECAY = 1.2  # an edge at either end of the band has the weight exp(-1.2²)

_DIFFUSION_STEP_COUNT = 4
_RADIAL_DIFFUSION = 4.0
_ANGULAR_DIFFUSION = 1.0
_FLOW_DATA_WEIGHT = np.float32(30)

_SNAKE_STEP_COUNT = 18
_SNAKE_STEP_SIZE = 4
_TENSION = 0.3
_RIGIDITY = 2.0


def _build_smoothing_matrix(length: int, tension: float, rigidity: float, is_closed: bool) -> FloatArray:
    """Return one implicit Euler step of smoothing along a line, as a symmetric matrix."""
    successor = np.roll(np.eye(length), 1, 0) if is_closed else np.eye(length, k=1)
    laplacian = np.diag((successor + successor.T).sum(axis=0)) - successor - successor.T
    return np.linalg.inv(np.eye(length) + tension * laplacian + rigidity * laplacian @ laplacian).astype(np.float32)


def _compute_edge_map(band: EdgeBand, polarity: FloatArray) -> FloatArray:
    """Weight edges by their radial component, their alignment with the normal and their distance from the start."""
    xp = get_backend(polarity).xp
    radial = xp.maximum(band.outward * polarity, 0)
    alignment = xp.square(radial / (band.magnitude + EPSILON))
    offsets = get_sample_steps(radial, -_PROXIMITY_DECAY, _PROXIMITY_DECAY, _SAMPLE_COUNT)
    edge_map: FloatArray = radial * alignment * xp.exp(-(offsets[:, None] ** 2))

    # Blur shifts a thin wall's steepest gradient outwards. Favouring the inner side of each edge compensates for it.
    remaining_rise = xp.cumsum(radial[:, ::-1], axis=1)[:, ::-1]
    edge_map *= xp.minimum(remaining_rise / (3 * radial + EPSILON), 1) ** 0.5
    edge_map /= edge_map.max(axis=1).mean(axis=1)[:, None, None] + EPSILON
    edge_map /= 1 + 0.5 * edge_map  # saturation keeps adjacent dust from outweighing the wall
    return edge_map


def _compute_gradient_vector_flow(edge_map: FloatArray) -> FloatArray:
    """Keep the edge map's radial gradient where it is strong, and diffuse it elsewhere (Xu and Prince)."""
    backend = get_backend(edge_map)
    gradient = edge_map[:, 1:] - edge_map[:, :-1]
    data_weight = backend.xp.minimum(gradient * gradient * _FLOW_DATA_WEIGHT, 1)
    radial_step = backend.get_constant(_build_smoothing_matrix, _FLOW_SAMPLE_COUNT, _RADIAL_DIFFUSION, 0.0, False)
    angular_step = backend.get_constant(_build_smoothing_matrix, OUTLINE_RAY_COUNT, _ANGULAR_DIFFUSION, 0.0, True)
    flow = gradient
    for _ in range(_DIFFUSION_STEP_COUNT):
        flow = radial_step @ flow @ angular_step
        flow += data_weight * (gradient - flow)
    return flow


def _evolve_snakes(flow: FloatArray) -> FloatArray:
    """Return each snake's final (n, rays) positions, as fractional indices along the flow's sample axis."""
    backend = get_backend(flow)
    xp = backend.xp
    snake_count, sample_count, ray_count = flow.shape
    flat_flow = flow.reshape(-1)
    ray_starts = xp.arange(snake_count)[:, None] * (ray_count * sample_count) + xp.arange(ray_count)
    # The internal forces act on the radii, so they smooth a snake without shrinking it.
    internal_step = backend.get_constant(_build_smoothing_matrix, ray_count, _TENSION, _RIGIDITY, True)

    positions = xp.full((snake_count, ray_count), (sample_count - 1) / 2, np.float32)
    max_position = _SAMPLE_COUNT - 2.001  # just below the last flow sample, which interpolation also reads
    for _ in range(_SNAKE_STEP_COUNT):
        lower_samples = xp.floor(positions)
        indices = ray_starts + ray_count * lower_samples.astype(np.intp)
        force = flat_flow.take(indices)
        force += (positions - lower_samples) * (flat_flow[ray_count:].take(indices) - force)
        positions = ((positions + _SNAKE_STEP_SIZE * force) @ internal_step).clip(0, max_position)
    return positions


def segment_by_snakes(volume: Volume, particles: Particles) -> Particles:
    """Return each particle's outer wall, as `OUTLINE_RAY_COUNT` distances from the outline's centroid."""
    guide = smooth_border(particles.border, INITIAL_HARMONIC_COUNT, OUTLINE_RAY_COUNT)
    patches = ParticlePatches.cut(volume, replace(particles, border=guide), radius_px=42, size=116, sigma=0.4)
    band = patches.sample_band(guide, span=(math.exp(-_LOG_SPAN), math.exp(_LOG_SPAN)), sample_count=_SAMPLE_COUNT)
    edge_map = _compute_edge_map(band, patches.detect_wall_polarity(guide))
    positions = _evolve_snakes(_compute_gradient_vector_flow(edge_map))
    log_factors = _LOG_SPAN * (2 * positions + 2 - _SAMPLE_COUNT) / _FLOW_SAMPLE_COUNT
    return recentre_outlines(particles, guide * volume.backend.xp.exp(log_factors), OUTLINE_HARMONIC_COUNT)
