"""Square patches around particles. A patch's centre is at (size - 1) / 2."""

import functools
import math
from typing import NamedTuple

import cv2
import numpy as np

from gpuinvariants.types import Array, FloatArray, IntArray

_MAX_OVERSAMPLING = 16


def _get_window(centre: float, half_extent: float, length: int) -> slice:
    """The pixels along one axis that bilinear samples within `half_extent` of `centre` read; at least one."""
    return slice(min(max(int(centre - half_extent), 0), length - 1), max(int(centre + half_extent) + 2, 1))


def cut_patches(
    stack: Array,
    spacing: tuple[float, float, float],
    centres: FloatArray,
    pixel_sizes: FloatArray,
    size: int,
    flat_field: FloatArray | None = None,
) -> FloatArray:
    """(n, size, size) patches about `centres` (n, 3), in the nearest layers, with square pixels of `pixel_sizes` (n,).

    Each pixel is the mean of k × k bilinear samples, where k is about its size in voxels, up to 16. Edges are
    replicated. `flat_field` (2, y, x) has an offset to subtract from each of the stack's pixels, and then a factor.
    """
    depth, height, width = stack.shape
    voxel_size = np.array(spacing, np.float32)
    positions = (centres / voxel_size).tolist()
    steps = (pixel_sizes[:, None] / voxel_size[1:]).tolist()
    patches = np.empty((len(centres), size, size), np.float32)
    for patch, (z, y, x), (step_y, step_x) in zip(patches, positions, steps, strict=True):
        oversampling = min(max(math.ceil(max(step_y, step_x) - 0.5), 1), _MAX_OVERSAMPLING)
        fine_size = size * oversampling
        half_height = (fine_size - 1) / 2 * step_y / oversampling
        half_width = (fine_size - 1) / 2 * step_x / oversampling
        rows = _get_window(y, half_height, height)
        columns = _get_window(x, half_width, width)
        window = stack[min(max(round(z), 0), depth - 1), rows, columns].astype(np.float32)
        if flat_field is not None:
            window -= flat_field[0, rows, columns]
            window *= flat_field[1, rows, columns]

        patch_to_window = np.array(
            [
                [step_x / oversampling, 0, x - half_width - columns.start],
                [0, step_y / oversampling, y - half_height - rows.start],
            ]
        )
        fine_patch = cv2.warpAffine(
            window,
            patch_to_window,
            (fine_size, fine_size),
            dst=patch if oversampling == 1 else None,
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
        if oversampling > 1:
            cv2.resize(fine_patch, (size, size), patch, interpolation=cv2.INTER_AREA)
    return patches


def blur_patches(patches: FloatArray, sigma: float) -> FloatArray:
    """Each of the (n, y, x) patches under a Gaussian of `sigma` pixels, truncated at 3 sigma. Edges are replicated."""
    tap_count = 2 * math.ceil(3 * sigma) + 1
    blurred = np.empty_like(patches)
    for patch, blurred_patch in zip(patches, blurred, strict=True):
        cv2.GaussianBlur(patch, (tap_count, tap_count), sigma, blurred_patch, borderType=cv2.BORDER_REPLICATE)
    return blurred


def remap_bilinear(image: FloatArray, y: FloatArray, x: FloatArray, out: FloatArray) -> None:
    cv2.remap(image, x, y, cv2.INTER_LINEAR, out, cv2.BORDER_REPLICATE)


class _PolarGrid(NamedTuple):
    """The pixels of a patch, as seen from its centre."""

    offsets: FloatArray
    distance: FloatArray
    ray: IntArray
    """The last ray at or before each pixel's angle."""
    ray_fraction: FloatArray
    """How far that angle lies towards the next ray."""


@functools.cache
def _get_polar_grid(size: int, ray_count: int) -> _PolarGrid:
    offsets = np.indices((size, size)) - (size - 1) / 2
    ray_position = np.arctan2(*offsets) % (2 * np.pi) * (ray_count / (2 * np.pi))
    return _PolarGrid(
        offsets=offsets.astype(np.float32),
        distance=np.maximum(np.hypot(*offsets), 1e-6).astype(np.float32),
        ray=ray_position.astype(np.intp),
        ray_fraction=(ray_position % 1).astype(np.float32),
    )


def isolate_particles(patches: FloatArray, limits: FloatArray) -> FloatArray:
    """The patches with each ray's value at `limits` (n, rays) pixels replicated outwards over the background."""
    size = patches.shape[1]
    grid = _get_polar_grid(size, limits.shape[1])
    increments = np.roll(limits, -1, axis=1) - limits
    isolated = np.empty_like(patches)
    for patch, limit, increment, isolated_patch in zip(patches, limits, increments, isolated, strict=True):
        pixel_limits = limit.take(grid.ray) + grid.ray_fraction * increment.take(grid.ray)
        scale = np.minimum(pixel_limits / grid.distance, np.float32(1))
        y, x = grid.offsets * scale + np.float32((size - 1) / 2)
        remap_bilinear(patch, y, x, isolated_patch)
    return isolated


def rotate_patches(patches: FloatArray, angles: FloatArray) -> FloatArray:
    """Each patch rotated about its centre, so that the ray at its angle (in radians) points along x."""
    size = patches.shape[1]
    centre = (size - 1) / 2
    rotated = np.empty_like(patches)
    for patch, angle, rotated_patch in zip(patches, angles.tolist(), rotated, strict=True):
        matrix = cv2.getRotationMatrix2D((centre, centre), math.degrees(angle), 1)
        cv2.warpAffine(patch, matrix, (size, size), rotated_patch, borderMode=cv2.BORDER_REPLICATE)
    return rotated
