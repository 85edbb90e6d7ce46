"""Canonical views, and the rotation of each grain onto its nearest one (Kong et al., 4.1)."""

import numpy as np

from gpuinvariants.backend import get_backend, to_host
from gpuinvariants.errors import InputError
from gpuinvariants.particles import Particles
from gpuinvariants.saco.pictures import grain_pictures
from gpuinvariants.sampling.rays import EPSILON, get_sample_steps
from gpuinvariants.types import FloatArray, IntArray
from gpuinvariants.volume import Volume

_IMAGE_SIZE = 40
_BLUR_SIGMA_PX = 0.7
_RING_COUNT = 16
_RAY_COUNT = 120
_PAIRS_PER_BATCH = 2**14


def grain_views(volume: Volume, particles: Particles) -> FloatArray:
    """Sample each grain on concentric rings of a 40 × 40 image, so that a rotation becomes a circular shift.

    Parameters
    ----------
    volume : Volume
        A transmitted-light image or stack, on either backend.
    particles : Particles
        Outlined grains on the same backend.

    Returns
    -------
    array of shape (n, rings, rays)
        Views with zero mean and unit norm, in which each ring is weighted by its circumference.

    Examples
    --------
    >>> grain = gi.simulate_grain("Betula", seed=0)
    >>> gi.saco.grain_views(grain, gi.locate(grain, "transmitted")).shape
    (1, 16, 120)
    """
    xp = volume.backend.xp
    ops = volume.backend.ops
    images = grain_pictures(volume, particles, _IMAGE_SIZE, colour=False)[:, 0]
    images = ops.blur_patches(xp.ascontiguousarray(images), _BLUR_SIGMA_PX)
    radii = get_sample_steps(images, 1, _IMAGE_SIZE / 2 - 1, _RING_COUNT)[:, None]
    rings = ops.sample_rays(images, xp.broadcast_to(radii, (len(images), _RING_COUNT, _RAY_COUNT)), 0)[0]
    mean = (rings * radii).mean(axis=(1, 2), keepdims=True) / radii.mean()
    rings = (rings - mean) * xp.sqrt(radii)
    views: FloatArray = rings / xp.sqrt((rings * rings).sum(axis=(1, 2), keepdims=True) + EPSILON)
    return views


def turn_distances(views: FloatArray, others: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Compute the minimum distance over all rotations between two sets of views (Kong et al., eq. 17).

    Parameters
    ----------
    views : array of shape (n, rings, rays)
        From `grain_views`, on either backend.
    others : array of shape (m, rings, rays)
        On the same backend.

    Returns
    -------
    distances : array of shape (n, m)
        The Euclidean distance after the best rotation.
    angles : array of shape (n, m)
        That rotation of the view, in radians.

    Examples
    --------
    >>> views = np.random.default_rng(0).normal(size=(1, 4, 8))
    >>> distances, angles = gi.saco.turn_distances(np.roll(views, 2, axis=2), views)
    >>> bool(distances[0, 0] < 1e-5), round(float(np.degrees(angles[0, 0])))
    (True, 90)
    """
    backend = get_backend(views)
    xp = backend.xp
    ray_count = views.shape[2]
    batch_size = max(_PAIRS_PER_BATCH // len(others), 1)
    max_correlations = []
    best_shifts = []
    with backend.use_fft() as fft:
        # One product of two Fourier series gives the correlation at all shifts. The matrix product sums over rings.
        view_spectra = fft.rfft(views).transpose(2, 0, 1)
        other_spectra = fft.rfft(others).conj().transpose(2, 1, 0)
        for start in range(0, len(views), batch_size):
            cross_spectra = view_spectra[:, start : start + batch_size] @ other_spectra
            correlations = fft.irfft(cross_spectra.transpose(1, 2, 0), ray_count)
            max_correlations.append(correlations.max(axis=2))
            best_shifts.append(correlations.argmax(axis=2))

    squared_norms = (views * views).sum(axis=(1, 2))[:, None] + (others * others).sum(axis=(1, 2))
    distances = xp.sqrt(xp.maximum(squared_norms - 2 * xp.concatenate(max_correlations), 0))
    angles = xp.concatenate(best_shifts).astype(np.float32) * np.float32(2 * np.pi / ray_count)
    return distances, angles


def _find_best_addition(distances: FloatArray, medoids: list[int]) -> tuple[float, int]:
    """Return the minimum total distance after adding one medoid, and that medoid's row."""
    nearest_distances = distances[medoids].min(axis=0, initial=np.inf)
    costs = np.minimum(distances, nearest_distances).sum(axis=1)
    costs[medoids] = np.inf
    return float(costs.min()), int(costs.argmin())


def k_medoids(distances: FloatArray, count: int) -> IntArray:
    """Select medoids that minimize the total distance to the nearest one, by the build and swap phases of PAM.

    Parameters
    ----------
    distances : array of shape (n, n)
        Pairwise distances, on either backend.
    count : int
        The number of medoids, from 1 to n.

    Returns
    -------
    numpy.ndarray of shape (count,)
        The medoids' rows.

    Examples
    --------
    >>> points = np.array([0, 1, 2, 10, 11, 12])
    >>> sorted(gi.saco.k_medoids(abs(points[:, None] - points), count=2).tolist())
    [1, 4]
    """
    matrix = to_host(distances)[0].astype(float)
    if matrix.shape != (len(matrix), len(matrix)):
        raise InputError(f"distances must be a square matrix, not of shape {matrix.shape}.")
    if not 0 < count <= len(matrix):
        raise InputError(f"count must be from 1 to {len(matrix)}, the number of rows of distances, not {count}.")

    medoids: list[int] = []
    for _ in range(count):
        cost, row = _find_best_addition(matrix, medoids)
        medoids.append(row)
    while True:
        swaps = [
            (*_find_best_addition(matrix, medoids[:index] + medoids[index + 1 :]), index) for index in range(count)
        ]
        swap_cost, row, index = min(swaps)
        if swap_cost >= cost:
            return np.array(medoids)
        cost = swap_cost
        medoids[index] = row


def align(views: FloatArray, canonical: FloatArray) -> tuple[IntArray, FloatArray]:
    """Find each view's nearest canonical view, and the rotation onto it.

    Parameters
    ----------
    views : array of shape (n, rings, rays)
        From `grain_views`, on either backend.
    canonical : array of shape (m, rings, rays)
        The canonical views, on the same backend.

    Returns
    -------
    indices : array of shape (n,)
        The row of `canonical` that is nearest.
    angles : array of shape (n,)
        In radians, for the `angles` of `grain_pictures`.

    Examples
    --------
    >>> canonical = np.random.default_rng(0).normal(size=(2, 4, 8))
    >>> indices, angles = gi.saco.align(np.roll(canonical[1:], 4, axis=2), canonical)
    >>> int(indices[0]), round(float(np.degrees(angles[0])))
    (1, 180)
    """
    distances, angles = turn_distances(views, canonical)
    indices = distances.argmin(axis=1)
    return indices, get_backend(views).xp.take_along_axis(angles, indices[:, None], axis=1)[:, 0]
