"""Borders that are given as a distance on each of several evenly spaced rays, and weighted sums along rays."""

import functools

import numpy as np

from gpuinvariants.types import FloatArray

from .rays import EPSILON, get_ray_directions

_MIN_SQUARED_RADIUS_FRACTION = np.float32(0.01)  # of the border's mean squared radius


def mix_samples(weights: FloatArray, values: FloatArray) -> FloatArray:
    """(n, rows, rays): the product of a small matrix of `weights` (rows, samples) with each of (n, samples, rays)."""
    mixed: FloatArray = weights @ values
    return mixed


@functools.cache
def _get_synthesis_matrix(harmonic_count: int, ray_count: int) -> FloatArray:
    harmonics = np.arange(harmonic_count + 1)
    angles = np.outer(harmonics, np.arange(ray_count) * (2 * np.pi / ray_count))
    multiplicity = np.where(harmonics > 0, 2, 1)[:, None]
    return np.concatenate([multiplicity * np.cos(angles), multiplicity * np.sin(angles)]).astype(np.float32)


def _compute_fourier_terms(y: FloatArray, x: FloatArray, weights: FloatArray, harmonic_count: int) -> FloatArray:
    """(n, 1, terms): the weighted sums of the cosines, and then the sines, of the multiples of the points' angles."""
    # They are the powers of unit complex numbers, which are faster than trigonometric functions.
    directions = (x + np.complex64(1j) * y) * (1 / (np.sqrt(y * y + x * x) + EPSILON))
    powers = np.empty((harmonic_count + 1, *weights.shape), np.complex64)
    powers[0] = weights
    for harmonic in range(harmonic_count):
        np.multiply(powers[harmonic], directions, out=powers[harmonic + 1])
    coefficients = powers.sum(axis=2).T
    return np.hstack([coefficients.real, coefficients.imag])[:, None]


def recentre_borders(border: FloatArray, harmonic_count: int) -> tuple[FloatArray, FloatArray]:
    """The (y, x) offset of the centroid of each (n, rays) border, and the border as seen from there.

    Only the first `harmonic_count` harmonics of the new border's logarithm remain. They must be fewer than the rays.
    """
    ray_count = border.shape[1]
    points = border[:, None] * get_ray_directions(ray_count)
    areas = (border * border)[:, None]
    shifts = np.float32(2 / 3) * (points * areas).sum(axis=2) / areas.sum(axis=2)
    points -= shifts[:, :, None]
    y = points[:, 0]
    x = points[:, 1]
    squared_radii = np.maximum(y * y + x * x, _MIN_SQUARED_RADIUS_FRACTION * areas.mean(axis=2))

    # Seen from the centroid, the points are unevenly spaced, so each is weighted by the angle that it spans.
    wrapped_points = np.concatenate([points[:, :, -1:], points, points[:, :, :1]], axis=2)
    chords = (wrapped_points[:, :, 2:] - wrapped_points[:, :, :-2]) * np.float32(0.5)
    spans = np.maximum(x * chords[:, 0] - y * chords[:, 1], EPSILON) / squared_radii
    spans /= spans.sum(axis=1, keepdims=True)

    log_radii = np.float32(0.5) * np.log(squared_radii)
    mean_log_radius = (log_radii * spans).sum(axis=1, keepdims=True)
    terms = _compute_fourier_terms(y, x, (log_radii - mean_log_radius) * spans, harmonic_count)
    return shifts, np.exp(mean_log_radius + (terms @ _get_synthesis_matrix(harmonic_count, ray_count))[:, 0])
