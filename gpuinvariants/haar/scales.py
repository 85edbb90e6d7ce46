"""Volumes at coarser scales (thesis 6.4)."""

import math
from dataclasses import replace

import numpy as np

from gpuinvariants.backend import get_backend
from gpuinvariants.errors import InputError
from gpuinvariants.haar.convolution import APERTURE
from gpuinvariants.types import Array, FloatArray
from gpuinvariants.volume import Volume

_BLOCK_SIZE = 32  # output samples per matrix product; each block reads only the voxels near it
# Distances in sigmas.
_OUTPUT_MARGIN = 3.5
_INPUT_RADIUS = 5
_MAX_WEIGHT_DISTANCE = 9  # smaller weights would be slow denormal numbers


def _downsample_axis(data: Array, axis: int, *, step: float, sigma: float) -> FloatArray:
    """Smooth along `axis` and sample it every `step` voxels, symmetrically about its centre and beyond both ends."""
    backend = get_backend(data)
    length = data.shape[axis]
    sample_count = math.ceil((length - 1 + 2 * _OUTPUT_MARGIN * sigma) / step) + 1
    positions = (length - 1) / 2 + step * (np.arange(sample_count) - (sample_count - 1) / 2)
    rows = data.reshape(math.prod(data.shape[:axis]), length, -1)
    blocks = []
    for block_start in range(0, sample_count, _BLOCK_SIZE):
        block_positions = positions[block_start : block_start + _BLOCK_SIZE, None]
        start = min(max(int(block_positions.min() - _INPUT_RADIUS * sigma), 0), length - 1)
        stop = max(min(int(block_positions.max() + _INPUT_RADIUS * sigma) + 2, length), start + 1)
        distances = np.minimum(np.abs(np.arange(start, stop) - block_positions) / sigma, _MAX_WEIGHT_DISTANCE)
        gaussian = np.exp(-0.5 * distances**2) / (sigma * math.sqrt(2 * math.pi))
        weights = backend.transfer_array(gaussian.astype(np.float32))
        inputs = rows[:, start:stop].astype(np.float32, copy=False)
        if axis == data.ndim - 1:  # one matrix product instead of one per row
            blocks.append((inputs[..., 0] @ weights.T)[..., None])
        else:
            blocks.append(weights @ inputs)
    return backend.xp.concatenate(blocks, axis=1).reshape(*data.shape[:axis], sample_count, *data.shape[axis + 1 :])


def rescaled(volume: Volume, sigma: float) -> Volume:
    """Smooth a volume with a Gaussian, and resample it on the largest cubic voxels that this allows.

    Parameters
    ----------
    volume : Volume
        On either backend. It counts as 0 outside its bounds, and the result extends 3.5 sigmas beyond them.
    sigma : float
        The Gaussian's standard deviation in the volume's unit; at least 0.7 of the coarsest voxel side.

    Returns
    -------
    Volume
        With float32 voxels of side `sigma` / 0.7. Its `voxel_size` is in the unit of `sigma`, even if that is pixels.

    Examples
    --------
    >>> coarse = gi.haar.rescaled(gi.Volume(np.ones((20, 40, 40)), voxel_size=(1, 0.5, 0.5)), sigma=1.4)
    >>> coarse.shape, coarse.voxel_size
    ((16, 16, 16), (2.0, 2.0, 2.0))
    """
    spacing_by_axis = dict(enumerate(volume.spacing, start=1))  # axis 0 of `data` holds the channels
    if volume.is_planar:
        del spacing_by_axis[1]
    min_sigma = APERTURE * max(spacing_by_axis.values())
    if not min_sigma <= sigma < math.inf:
        raise InputError(
            f"A scale (sigma) must be at least {APERTURE} voxels, which is {min_sigma:.4g} in {volume.name}, "
            f"not {sigma}."
        )
    new_spacing = sigma / APERTURE
    data = volume.data
    for axis, spacing in spacing_by_axis.items():
        data = _downsample_axis(data, axis, step=new_spacing / spacing, sigma=sigma / spacing)
    return replace(volume, data=data, voxel_size=(new_spacing, new_spacing, new_spacing), in_pixels=False)
