"""Particles resampled to one size, with their surroundings set to 0 and grey values of unit mean square."""

from dataclasses import dataclass

import numpy as np

from gpuinvariants.backend import get_backend
from gpuinvariants.classify.gram import compute_squared_norms
from gpuinvariants.particles import Particles
from gpuinvariants.sampling.cubes import cut_cubes, sample_radial_profiles
from gpuinvariants.sampling.patches import cut_patches
from gpuinvariants.sampling.rays import EPSILON, smooth_border
from gpuinvariants.sphere import real_harmonics
from gpuinvariants.types import FloatArray, IntArray
from gpuinvariants.volume import Volume

_SPHERE_RADIUS_FRACTION = 0.33
"""The resampled radius of a sphere, as a fraction of the cube's side."""
_EXTENT_POWER = 8
"""In a power mean of this order the longest rays dominate, but no single ray does."""

# Distances from the centre, as multiples of the border's.
_MASK_RADIUS = np.float32(1.08)
_BACKGROUND_RADIUS_3D = 1.25
_BACKGROUND_RADIUS_2D = 1.2

_MASK_BAND_COUNT = 6
_MASK_HARMONIC_COUNT = 12
_MASK_RAY_COUNT = 720
_MASK_RAMPS_PER_SIDE = 20
"""The mask falls from 1 to 0 over this part of the cube's side."""
_BACKGROUND_ITERATIONS = 3


@dataclass(frozen=True, eq=False)
class IsolatedParticles:
    grey: FloatArray
    """(n, size, size, size) in "confocal" mode, and (n, 1, size, size) in "transmitted" mode."""
    mask: FloatArray
    """Shaped like `grey`: 1 within the particle and its margin, and 0 outside."""
    voxel_size: FloatArray
    """(n,), in the volume's unit."""
    contrast: FloatArray
    """(n,): the divisor of the grey values."""
    background: FloatArray
    """(n,): the grey value that was subtracted."""


def _build_voxel_offsets(size: int, axis_count: int) -> FloatArray:
    return np.indices((size,) * axis_count).reshape(axis_count, -1) - (size - 1) / 2


def _build_voxel_distances(size: int, axis_count: int) -> FloatArray:
    distances: FloatArray = np.linalg.norm(_build_voxel_offsets(size, axis_count), axis=0)
    return distances.astype(np.float32)


def _build_voxel_harmonics(size: int) -> FloatArray:
    return real_harmonics(_build_voxel_offsets(size, 3).T, _MASK_BAND_COUNT).astype(np.float32)


def _build_nearest_ray_indices(size: int, ray_count: int) -> IntArray:
    y, x = _build_voxel_offsets(size, 2)
    ray_indices: IntArray = np.rint(np.arctan2(y, x) * (ray_count / (2 * np.pi))).astype(np.intp)
    return ray_indices % ray_count


def _estimate_background(samples: FloatArray, ray_weights: FloatArray) -> FloatArray:
    """Return a robust mean of (n, rays) samples, reweighted so that neighbouring particles count as outliers."""
    xp = get_backend(samples).xp
    background: FloatArray = samples @ ray_weights
    for _ in range(_BACKGROUND_ITERATIONS):
        residuals = xp.abs(samples - background[:, None])
        weights = ray_weights / (residuals + 0.2 * (residuals @ ray_weights)[:, None] + np.float32(1e-20))
        background = (samples * weights).sum(axis=1) / weights.sum(axis=1)
    return background


def _compute_mask(particles: Particles, border_px: FloatArray, size: int) -> FloatArray:
    """Return the soft mask (n, voxels) of each smoothed and enlarged border."""
    backend = get_backend(border_px)
    if particles.mode == "confocal":
        coefficients = particles.sphere.coefficients(border_px, _MASK_BAND_COUNT)
        depth = coefficients.T @ backend.get_constant(_build_voxel_harmonics, size)
    else:
        ray_indices = backend.get_constant(_build_nearest_ray_indices, size, _MASK_RAY_COUNT)
        depth = smooth_border(border_px, _MASK_HARMONIC_COUNT, _MASK_RAY_COUNT).take(ray_indices, axis=1)
    # In place, the border's radius in each voxel's direction becomes the voxel's depth below the mask's edge.
    depth *= _MASK_RADIUS
    depth -= backend.get_constant(_build_voxel_distances, size, 3 if particles.mode == "confocal" else 2)
    depth *= np.float32(_MASK_RAMPS_PER_SIDE / size)
    depth += np.float32(0.5)
    return backend.xp.clip(depth, 0, 1, out=depth)


def isolate_particles(
    volume: Volume, particles: Particles, size: int, *, channel: int | None = None, voxel_size: FloatArray | None = None
) -> IsolatedParticles:
    """Resample each particle into a cube or square of even `size`, which it fills unless `voxel_size` (n,) is set."""
    backend = volume.backend
    xp = backend.xp
    border = particles.border
    is_3d = particles.mode == "confocal"
    ray_weights = particles.sphere.get_weights(border) if is_3d else xp.full_like(border[0], 1 / border.shape[1])
    if voxel_size is None:
        mean_power = (border / particles.radius[:, None]) ** _EXTENT_POWER @ ray_weights
        extent = mean_power ** (1 / _EXTENT_POWER) * particles.radius
        voxel_size = extent / np.float32(_SPHERE_RADIUS_FRACTION * size)

    border_px = border / voxel_size[:, None]
    if is_3d:
        grey = cut_cubes(volume, particles.centres, voxel_size, size, channel)
        surroundings = sample_radial_profiles(grey[None], border_px[:, None] * _BACKGROUND_RADIUS_3D)[0, :, 0]
    else:
        grey = cut_patches(volume, particles.centres, voxel_size, size, channel)
        surroundings = backend.ops.sample_rays(grey, border_px[:, None] * _BACKGROUND_RADIUS_2D, 0)[0, :, 0]
    background = _estimate_background(surroundings, ray_weights)
    mask = _compute_mask(particles, border_px, size)

    grey = grey.reshape(len(particles), -1)
    grey -= background[:, None]
    grey *= mask
    contrast = xp.sqrt(compute_squared_norms(grey) / (mask.sum(axis=1) + EPSILON))
    contrast += 1e-4 * xp.abs(background) + np.float32(1e-20)  # keeps the features of a uniform image finite
    grey /= contrast[:, None]

    shape = (len(particles), size if is_3d else 1, size, size)
    return IsolatedParticles(grey.reshape(shape), mask.reshape(shape), voxel_size, contrast, background)
