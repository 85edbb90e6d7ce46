"""Geometry of planar borders, each stored as its distance from a centre on evenly spaced rays."""

import numpy as np

from gpuinvariants.backend import get_backend
from gpuinvariants.particles import Particles
from gpuinvariants.types import Array, FloatArray

EPSILON = np.float32(1e-30)
"""Added to a denominator, it makes 0 / 0 equal 0 without assuming a scale for grey values."""


def build_ray_directions(ray_count: int) -> FloatArray:
    """Return the (y, x) unit vector of each ray, as (2, rays)."""
    angles = np.arange(ray_count) * (2 * np.pi / ray_count)
    return np.array([np.sin(angles), np.cos(angles)], np.float32)


def _build_sample_steps(first: float, last: float, count: int) -> FloatArray:
    return np.linspace(first, last, count, dtype=np.float32)


def get_sample_steps(like: Array, first: float, last: float, count: int) -> FloatArray:
    """Return evenly spaced float32 values on the backend of `like`. Callers must not write to them."""
    return get_backend(like).get_constant(_build_sample_steps, first, last, count)


def get_border_points(border: FloatArray) -> FloatArray:
    """Return the (y, x) of each border point relative to its centre, as (n, 2, rays)."""
    directions = get_backend(border).get_constant(build_ray_directions, border.shape[1])
    points: FloatArray = border[:, None] * directions
    return points


def _build_difference_matrix(ray_count: int) -> FloatArray:
    identity = np.eye(ray_count)
    differences: FloatArray = (np.roll(identity, 1, axis=1) - np.roll(identity, -1, axis=1)) / 2
    return differences.astype(np.float32)


def differentiate_border(values: FloatArray) -> FloatArray:
    """Return the central difference of (n, rays) values from ray to ray."""
    backend = get_backend(values)
    difference_matrix = backend.get_constant(_build_difference_matrix, values.shape[1])
    return backend.ops.mix_samples(difference_matrix, values[:, :, None])[:, :, 0]


def compute_border_slope(border: FloatArray) -> FloatArray:
    """Return the tangent of the angle between each ray and the border's normal."""
    slope: FloatArray = differentiate_border(border) / border * np.float32(border.shape[1] / (2 * np.pi))
    return slope


def _build_low_pass_matrix(harmonic_count: int, input_ray_count: int, output_ray_count: int) -> FloatArray:
    """Return the Dirichlet kernel at the angle between each output ray and each input ray."""
    input_turns = np.arange(input_ray_count) / input_ray_count
    output_turns = np.arange(output_ray_count) / output_ray_count
    angles = 2 * np.pi * np.subtract.outer(output_turns, input_turns)
    kernel: FloatArray = 1 + 2 * np.cos(angles[:, :, None] * np.arange(1, harmonic_count + 1)).sum(axis=2)
    return (kernel / input_ray_count).astype(np.float32)


def smooth_border(border: FloatArray, harmonic_count: int, ray_count: int | None = None) -> FloatArray:
    """Keep the first `harmonic_count` harmonics of the border's logarithm, optionally resampled to `ray_count` rays."""
    backend = get_backend(border)
    input_ray_count = border.shape[1]
    low_pass = backend.get_constant(
        _build_low_pass_matrix, harmonic_count, input_ray_count, ray_count or input_ray_count
    )
    return backend.xp.exp(backend.ops.mix_samples(low_pass, backend.xp.log(border)[:, :, None])[:, :, 0])


def recentre_outlines(particles: Particles, border: FloatArray, harmonic_count: int) -> Particles:
    """Give the particles a new `border`, smoothed to `harmonic_count` harmonics, and centre them on its centroid."""
    backend = get_backend(border)
    shift, recentred_border = backend.ops.recentre_borders(border, harmonic_count)
    centres = backend.xp.concatenate([particles.centres[:, :1], particles.centres[:, 1:] + shift], axis=1)
    return Particles(centres, recentred_border, particles.score)
