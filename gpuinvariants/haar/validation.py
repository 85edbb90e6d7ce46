"""Checks of the parameters and results that the Haar integrals share."""

import math

import numpy as np
from numpy.typing import ArrayLike

from gpuinvariants.backend import get_backend, to_host
from gpuinvariants.errors import InputError
from gpuinvariants.haar.convolution import APERTURE
from gpuinvariants.types import Array, FloatArray
from gpuinvariants.volume import Volume

_BLUR_TOLERANCE = 0.999  # accepts the minimum after rounding, as the error message prints it


def validate_lengths(values: ArrayLike, parameter: str) -> FloatArray:
    """Return one or more non-negative lengths as an array of at least one dimension."""
    lengths = np.atleast_1d(np.asarray(values, float))
    if not lengths.size or not (np.isfinite(lengths) & (lengths >= 0)).all():
        raise InputError(f"{parameter} must be finite lengths of 0 or more, not {values!r}.")
    return lengths


def validate_points(points: ArrayLike, volume: Volume) -> FloatArray:
    """Return the points of one or several kernels as (kernels, points, 3)."""
    array = np.asarray(points, float)
    if array.ndim not in (2, 3) or array.shape[-1] != 3 or not array.size:
        raise InputError(f"points must have the shape (n, 3) or (kernels, n, 3), in (z, y, x), not {array.shape}.")
    if not np.isfinite(array).all():
        raise InputError(f"points must be finite, not {array.tolist()}.")
    if volume.is_planar and array[..., 0].any():
        raise InputError(f"{volume.name} is a single image, so all points need z = 0.")
    return array.reshape(-1, *array.shape[-2:])


def check_weights(weights: Array | None, volume: Volume) -> None:
    if weights is not None and weights.shape != volume.shape:
        raise InputError(f"weights must have the shape of {volume.name}, {volume.shape}, not {weights.shape}.")


def resolve_blur(volume: Volume, blur: float | None, *, planar: bool) -> float:
    """Return the sigma of each kernel point: `blur`, or the minimum for the coarsest axis that rotates."""
    min_blur = APERTURE * max(volume.spacing[1:] if planar else volume.spacing)
    if not planar and volume.is_planar:
        raise InputError(
            f"{volume.name} is a single image, and 3D rotations need several layers. Use planar=True, or n_point."
        )
    if blur is not None and not min_blur * _BLUR_TOLERANCE <= blur < math.inf:
        raise InputError(f"blur must be at least {min_blur:.4g} for the voxels of {volume.name}, not {blur}.")
    return blur or min_blur


def validate_result(result: FloatArray, volume: Volume) -> FloatArray:
    """Return `result` if it is finite. This synchronizes the CUDA stream."""
    xp = get_backend(result).xp
    (is_finite,) = to_host(xp.all(xp.isfinite(result)))
    if not is_finite:
        raise InputError(
            f"A kernel function gives NaN or overflows on the grey values of {volume.name}. "
            "Scale them down, or use haar.power, which accepts negative values."
        )
    return result
