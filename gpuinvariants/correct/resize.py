"""Resizing by matrix products, for slowly varying fields that are computed on blocks of voxels."""

from collections.abc import Sequence

import numpy as np

from gpuinvariants.backend import get_backend
from gpuinvariants.types import Array, FloatArray


def _build_block_mean_matrix(length: int, block_count: int) -> FloatArray:
    is_member = np.arange(length) * block_count // length == np.arange(block_count)[:, None]
    weights: FloatArray = is_member / is_member.sum(axis=1, keepdims=True)
    return weights.astype(np.float32)


def _build_interpolation_matrix(block_count: int, length: int) -> FloatArray:
    positions = np.arange(length)
    block_centres = _build_block_mean_matrix(length, block_count) @ positions
    return np.array([np.interp(positions, block_centres, impulse) for impulse in np.eye(block_count)], np.float32).T


def resize_array(values: Array, shape: Sequence[int]) -> FloatArray:
    """Resize the last axes to `shape`: down by block means, and up linearly between the blocks' centres."""
    backend = get_backend(values)
    resized: FloatArray = values.astype(np.float32, copy=False)
    for axis in range(-1, -len(shape) - 1, -1):
        old_length = resized.shape[axis]
        new_length = shape[axis]
        if new_length == old_length:
            continue
        build_matrix = _build_block_mean_matrix if new_length < old_length else _build_interpolation_matrix
        matrix = backend.get_constant(build_matrix, old_length, new_length)
        resized = resized @ matrix.T if axis == -1 else (matrix @ resized.swapaxes(axis, -2)).swapaxes(axis, -2)
    return resized
