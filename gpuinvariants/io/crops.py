"""A particle in a small volume of its own, and batches of such crops."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gpuinvariants.backend import get_backend
from gpuinvariants.particles import Particles
from gpuinvariants.sampling.rays import get_border_points
from gpuinvariants.types import FloatArray, IntArray
from gpuinvariants.volume import ImageBatch, Volume, copy_with_edge_padding

# How far the descriptors read from a particle's centre, in multiples of its longest border ray.
_RELATIVE_EXTENT = 1.35
_RELATIVE_FOCUS_DEPTH = 0.35
# In "transmitted" mode, they sample the background around the outline, in patches with coarse pixels.
_BACKGROUND_RADIUS = 1.2
_VIEW_EXTENT = 1.25  # what a thumbnail shows
# The thesis's preset reads this many µm above and below the sharpest layer. In pixels, its camera's size is assumed.
_THESIS_FOCUS_DEPTH = 7.5
_THESIS_PIXEL_SIZE = 0.3225
# Additional voxels for interpolation and smoothing.
_CONFOCAL_PADDING = 4
_TRANSMITTED_PADDING = 1
_MIN_OUTLINE_MARGIN = 6
_ROUNDING_TOLERANCE = 1e-3


def _get_thesis_depth(volume: Volume) -> float:
    return _THESIS_FOCUS_DEPTH / _THESIS_PIXEL_SIZE if volume.in_pixels else _THESIS_FOCUS_DEPTH


def _compute_half_depths(volume: Volume, particles: Particles) -> FloatArray:
    """Return (n,): how many layers from each particle's centre any descriptor reads."""
    xp = get_backend(particles.border).xp
    max_radii: FloatArray = particles.border.max(axis=1)
    z_spacing = volume.spacing[0]
    if particles.mode == "confocal":
        return _RELATIVE_EXTENT * max_radii / z_spacing + _CONFOCAL_PADDING
    return xp.maximum(_RELATIVE_FOCUS_DEPTH * max_radii, _get_thesis_depth(volume)) / z_spacing


def _compute_outline_extents(border: FloatArray, pixel_size: FloatArray) -> FloatArray:
    """Return (2, n, 2): how many pixels (y, x) before and after each centre a descriptor or a thumbnail reads."""
    xp = get_backend(border).xp
    points = get_border_points(border)
    outline_extents = xp.stack([-points.min(axis=2), points.max(axis=2)]) / pixel_size
    max_radii = border.max(axis=1, keepdims=True) / pixel_size
    descriptor_extents = _BACKGROUND_RADIUS * outline_extents + (_RELATIVE_EXTENT - _BACKGROUND_RADIUS) * max_radii
    extents = xp.maximum(descriptor_extents + _TRANSMITTED_PADDING, outline_extents + _MIN_OUTLINE_MARGIN)
    return xp.maximum(extents, _VIEW_EXTENT * max_radii)


def compute_crop_windows(volume: Volume, particles: Particles) -> IntArray:
    """Return the region that any descriptor reads for each particle, on the particles' backend.

    A row of the int32 (n, 6) result is the first index (z, y, x) and then the shape.
    """
    backend = get_backend(particles.centres)
    xp = backend.xp
    spacing = backend.get_constant(np.array, volume.spacing, np.float64)
    positions = particles.centres / spacing
    if particles.mode == "confocal":
        extents = _RELATIVE_EXTENT * particles.border.max(axis=1, keepdims=True) / spacing + _CONFOCAL_PADDING
        first_indices = xp.floor(positions - extents)
        last_indices = xp.ceil(positions + extents)
    else:
        # Patches come from the nearest layer, without interpolation.
        half_depths = xp.rint(_compute_half_depths(volume, particles) + _ROUNDING_TOLERANCE)[:, None]
        first_layers = xp.rint(positions[:, :1] - _ROUNDING_TOLERANCE) - half_depths
        last_layers = xp.rint(positions[:, :1] + _ROUNDING_TOLERANCE) + half_depths
        extents = _compute_outline_extents(particles.border, spacing[1:])
        first_indices = xp.concatenate([first_layers, xp.floor(positions[:, 1:] - extents[0])], axis=1)
        last_indices = xp.concatenate([last_layers, xp.ceil(positions[:, 1:] + extents[1])], axis=1)
    # The integers are clipped, so that a kernel stays within the volume even if a graph's padding holds NaN.
    max_indices = backend.get_constant(np.array, tuple(length - 1 for length in volume.shape), np.int32)
    starts = xp.minimum(xp.maximum(first_indices.astype(np.int32), 0), max_indices)
    ends = xp.minimum(xp.maximum(last_indices.astype(np.int32), starts), max_indices)
    return xp.concatenate([starts, ends - starts + 1], axis=1)


def estimate_crop_size(volume: Volume, radius: float) -> int:
    """Return about how many values the crop of a round particle of `radius` has, in "transmitted" mode."""
    half_extents = (max(_RELATIVE_FOCUS_DEPTH * radius, _get_thesis_depth(volume)), *[_RELATIVE_EXTENT * radius] * 2)
    lengths = (2 * math.ceil(extent / step) + 1 for extent, step in zip(half_extents, volume.spacing, strict=True))
    return len(volume.data) * math.prod(map(min, lengths, volume.shape))


def get_window_slices(window: IntArray) -> tuple[slice, ...]:
    return tuple(map(slice, window[:3].tolist(), (window[:3] + window[3:]).tolist()))


def compute_local_centres(volume: Volume, particles: Particles, windows: IntArray) -> FloatArray:
    """Return the centres of the host's `particles` within their `windows`."""
    return np.asarray(particles.centres - windows[:, :3] * volume.spacing, np.float32)


@dataclass(frozen=True, eq=False)
class Crop:
    """One particle and the host volume around it. The particle's centre is relative to that volume."""

    volume: Volume
    particle: Particles

    @classmethod
    def from_volume(cls, volume: Volume, particle: Particles) -> Self:
        """Copy the region of `volume` that any descriptor reads for `particle`."""
        windows = compute_crop_windows(volume, particle)
        data = volume.data[:, *get_window_slices(windows[0])].copy()
        centres = compute_local_centres(volume, particle, windows)
        return cls(replace(volume, data=data), replace(particle, centres=centres))


def batch_crops(crops: Sequence[Crop]) -> tuple[Volume, Particles]:
    """Concatenate crops with the same calibration and channels along z, so that one launch processes all of them.

    Each crop is padded with its edge values, along z far enough that no descriptor reads a neighbour.
    """
    first_volume = crops[0].volume
    z_spacing = first_volume.spacing[0]
    particles = Particles.concatenate([crop.particle for crop in crops])
    shapes = np.array([crop.volume.shape for crop in crops])
    centre_layers = np.rint(particles.centres[:, 0] / z_spacing).astype(int)
    half_depths = np.zeros(len(crops), int)
    if not first_volume.is_planar:
        half_depths = np.ceil(_compute_half_depths(first_volume, particles)).astype(int) + 2
    layers_above = np.maximum(half_depths - centre_layers, 0)
    padded_depths = layers_above + np.maximum(half_depths + centre_layers + 1, shapes[:, 0])
    starts = np.cumsum(padded_depths) - padded_depths

    dtype = np.result_type(*{crop.volume.data.dtype for crop in crops})
    data = np.empty((len(first_volume.data), padded_depths.sum(), *shapes[:, 1:].max(axis=0)), dtype)
    for crop, start, depth, first_layer in zip(crops, starts, padded_depths, layers_above, strict=True):
        copy_with_edge_padding(data[:, start : start + depth], crop.volume.data, first_layer)
    offsets = np.outer((starts + layers_above) * z_spacing, [1, 0, 0]).astype(np.float32)
    volume_type = ImageBatch if first_volume.is_planar else Volume
    volume = volume_type(
        data,
        voxel_size=first_volume.voxel_size,
        in_pixels=first_volume.in_pixels,
        rgb=first_volume.rgb,
        channel=first_volume.channel,
        name=first_volume.name,
    )
    return volume, replace(particles, centres=particles.centres + offsets)
