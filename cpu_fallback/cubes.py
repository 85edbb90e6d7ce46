"""Cubes around particles, and samples within them. A cube's centre is at (size - 1) / 2."""

import math

import numpy as np

from gpuinvariants.types import Array, FloatArray

from .resample import remap_bilinear


def _compute_axis_weights(centre: float, step: float, size: int, length: int) -> tuple[slice, FloatArray]:
    """Return the voxels that are read along an axis of `length` voxels, and their (size, voxels) weights."""
    sigma = max(0.5 * step, 0.5)
    positions = (centre + step * (np.arange(size) - (size - 1) / 2))[:, None]
    first = math.floor(positions[0, 0] - 3 * sigma)
    last = math.ceil(positions[-1, 0] + 3 * sigma)
    distances = np.minimum(np.abs(np.arange(first, last + 1) - positions) / sigma, 3).astype(np.float32)
    weights = np.exp(-0.5 * distances * distances) - np.exp(np.float32(-4.5))  # 0 at 3 sigma
    weights /= weights.sum(axis=1, keepdims=True)

    # The weights of voxels outside the stack go to the voxels at its edges.
    low, high = (min(max(end, 0), length - 1) for end in (first, last))
    if (low, high) != (first, last):
        weights = np.add.reduceat(weights, [0, *range(low + 1 - first, high + 1 - first)], axis=1)
    return slice(low, high + 1), weights


def cut_cubes(stack: Array, centres: FloatArray, steps: FloatArray, size: int) -> FloatArray:
    """(n, size, size, size) cubes about `centres` (n, 3), with voxels of `steps` (n, 3), both in the stack's voxels.

    Each value is a Gaussian mean with a sigma of half a step, and at least half a voxel. Edges are replicated.
    """
    cubes = np.empty((len(centres), size, size, size), np.float32)
    for cube, centre, step in zip(cubes, centres.tolist(), steps.tolist(), strict=True):
        axes = [_compute_axis_weights(centre[axis], step[axis], size, stack.shape[axis]) for axis in range(3)]
        window, (weights_z, weights_y, weights_x) = zip(*axes, strict=True)
        region = stack[window].astype(np.float32)
        layers = (weights_z @ region.reshape(len(region), -1)).reshape(size, *region.shape[1:])
        np.matmul((weights_y @ layers).reshape(size * size, -1), weights_x.T, out=cube.reshape(-1, size))
    return cubes


def sample_cubes(cubes: FloatArray, points: FloatArray) -> FloatArray:
    """Trilinear samples of (fields, n, size, size, size) at `points` (3, n, samples, rays) from each cube's centre.

    Returns (fields, n, samples, rays). Edges are replicated.
    """
    field_count, particle_count, size = cubes.shape[:3]
    z, y, x = np.clip(points + np.float32((size - 1) / 2), 0, size - 1)
    layer = np.minimum(np.floor(z), size - 2)

    # With its layers stacked along y, a cube is an image, and a trilinear sample is two bilinear ones.
    y += layer * size
    rows = np.concatenate([y, y + size], axis=1)
    columns = np.concatenate([x, x], axis=1)
    samples = np.empty((field_count, *rows.shape), np.float32)
    for field, particle in np.ndindex(field_count, particle_count):
        remap_bilinear(
            cubes[field, particle].reshape(-1, size), rows[particle], columns[particle], samples[field, particle]
        )
    lower, upper = np.split(samples, 2, axis=2)
    values: FloatArray = lower + (z - layer) * (upper - lower)
    return values
