"""The Haar integral by its definition (thesis 4.2 and 5.1): slow, general, and the reference for the fast methods."""

import functools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from gpuinvariants.docstrings import document_shared_parameters
from gpuinvariants.errors import InputError
from gpuinvariants.haar.convolution import (
    GAUSSIAN_CUTOFF,
    compute_point_sigmas,
    compute_voxel_volume,
    evaluate_gaussian,
)
from gpuinvariants.haar.sensors import KernelFunctions, create_sensors
from gpuinvariants.haar.validation import check_weights, resolve_blur, validate_points, validate_result
from gpuinvariants.sphere import Sphere
from gpuinvariants.types import Array, FloatArray
from gpuinvariants.volume import Volume

type Rotations = tuple[FloatArray, FloatArray]
"""Matrices (n, 3, 3) that act on (z, y, x), and the weight (n,) of each."""

_Z, _Y, _X = range(3)


def _build_rotation_matrices(angles: FloatArray, from_axis: int, to_axis: int) -> FloatArray:
    """Return the matrices (n, 3, 3) that rotate `from_axis` towards `to_axis` by `angles`."""
    matrices = np.tile(np.eye(3), (len(angles), 1, 1))
    matrices[:, from_axis, from_axis] = np.cos(angles)
    matrices[:, to_axis, to_axis] = np.cos(angles)
    matrices[:, to_axis, from_axis] = np.sin(angles)
    matrices[:, from_axis, to_axis] = -np.sin(angles)
    return matrices


def planar_rotations(count: int = 32, within: float = math.pi) -> Rotations:
    """Create equally spaced rotations about z, for `direct`.

    Parameters
    ----------
    count : int, default 32
        The number of rotations.
    within : float, default π
        The angles are the midpoints of `count` equal parts of -`within` to `within`, in radians.

    Returns
    -------
    matrices : array of shape (count, 3, 3)
        They act on (z, y, x).
    weights : array of shape (count,)
        Equal, with a sum of 1.

    Examples
    --------
    >>> matrices, weights = gi.haar.planar_rotations(4)
    >>> matrices.shape, weights
    ((4, 3, 3), array([0.25, 0.25, 0.25, 0.25]))
    """
    if count < 1:
        raise InputError(f"count must be at least 1, not {count}.")
    angles = ((np.arange(count) + 0.5) * (2 / count) - 1) * within
    return _build_rotation_matrices(angles, _X, _Y), np.full(count, 1 / count)


def all_rotations(rays: int = 86, turns: int = 8) -> Rotations:
    """Create a quadrature rule over all 3D rotations, for `direct`.

    Parameters
    ----------
    rays : int, default 86
        The rotations map the z axis onto each ray of `Sphere.lebedev(rays)`.
    turns : int, default 8
        The number of equally spaced rotations about z that precede each of those.

    Returns
    -------
    matrices : array of shape (rays × turns, 3, 3)
        They act on (z, y, x).
    weights : array of shape (rays × turns,)
        With a sum of 1.

    Examples
    --------
    >>> matrices, weights = gi.haar.all_rotations(50, turns=4)
    >>> matrices.shape, round(float(weights.sum()), 6)
    ((200, 3, 3), 1.0)
    """
    if turns < 1:
        raise InputError(f"turns must be at least 1, not {turns}.")
    sphere = Sphere.lebedev(rays)
    z, y, x = sphere.directions.T
    colatitudes = np.arccos(np.clip(z, -1, 1))
    onto_rays = _build_rotation_matrices(np.arctan2(y, x), _X, _Y) @ _build_rotation_matrices(colatitudes, _Z, _X)
    about_z, _ = planar_rotations(turns)
    return (onto_rays[:, None] @ about_z).reshape(-1, 3, 3), np.repeat(sphere.weights / turns, turns)


def _sample_at_offset(
    values: FloatArray, volume: Volume, *, offset: FloatArray, sigmas: Sequence[float], margins: Sequence[int]
) -> FloatArray:
    """Sample `values` through a Gaussian at each position plus `offset`, also `margins` voxels outside the volume."""
    for axis in (_Y, _X) if volume.is_planar else (_Z, _Y, _X):
        length = volume.shape[axis]
        sigma_in_voxels = sigmas[axis] / volume.spacing[axis]
        positions = np.arange(-margins[axis], length + margins[axis])
        distances = positions[:, None] + offset[axis] / volume.spacing[axis] - np.arange(length)
        gaussian = evaluate_gaussian(distances / sigma_in_voxels) / (sigma_in_voxels * math.sqrt(2 * math.pi))
        sampling_matrix = volume.backend.transfer_array(gaussian.T.astype(np.float32))
        values = (values.swapaxes(axis, _X) @ sampling_matrix).swapaxes(axis, _X)
    return values


@document_shared_parameters
def direct(
    volume: Volume,
    points: ArrayLike,
    functions: KernelFunctions = None,
    *,
    combine: Callable[..., FloatArray] | None = None,
    rotations: Rotations | None = None,
    planar: bool = False,
    blur: float | None = None,
    weights: Array | None = None,
    voxelwise: bool = False,
) -> FloatArray:
    """Integrate any one kernel by evaluating it at every position under every rotation. This is slow.

    Parameters
    ----------
    volume : Volume
        On either backend.
    points : array of shape (n, 3)
        The kernel's points (z, y, x), in the volume's unit.
    %(kernel_functions)s
    combine : callable, optional
        Takes the n arrays of function values and returns the kernel's value. By default their product.
    rotations : tuple of array, optional
        Matrices (m, 3, 3) and their weights (m,), for any part of the rotation group. By default `all_rotations()`,
        or `planar_rotations()` with `planar`.
    %(planar)s
    %(blur)s
    weights : array of shape (z, y, x), optional
        The weight of each position. A mask gives a partial integral.
    voxelwise : bool, default False
        Return the value at each voxel instead of the integral.

    Returns
    -------
    array of shape () or (z, y, x)
        The integral, or with `voxelwise` its integrand, on the volume's backend.

    Examples
    --------
    >>> image = gi.Volume(np.ones((12, 12)), voxel_size=(1, 1, 1))
    >>> reference = gi.haar.direct(image, [(0, 0, 0), (0, 0, 3)], planar=True)
    >>> np.allclose(reference, gi.haar.two_point(image, 3, planar=True), rtol=1e-3)
    True
    """
    kernels = validate_points(points, volume)
    if len(kernels) != 1:
        raise InputError(f"points must be one kernel, of shape (n, 3), not {kernels.shape}.")
    kernel = kernels[0]
    check_weights(weights, volume)
    sigmas = compute_point_sigmas(volume, resolve_blur(volume, blur, planar=planar), planar=planar)
    matrices, rotation_weights = rotations or (planar_rotations() if planar else all_rotations())
    function_values = [sensor.read(volume) for sensor in create_sensors(functions, len(kernel))]

    margins = [0, 0, 0]
    if not voxelwise and weights is None:
        # A position contributes as long as the kernel's innermost point can lie within the volume.
        min_radius = float(np.linalg.norm(kernel, axis=1).min())
        margins = [
            math.ceil((min_radius + GAUSSIAN_CUTOFF * sigma) / spacing)
            for sigma, spacing in zip(sigmas, volume.spacing, strict=True)
        ]

    def evaluate_kernel(matrix: FloatArray) -> FloatArray:
        samples = [
            _sample_at_offset(values, volume, offset=matrix @ point, sigmas=sigmas, margins=margins)
            for values, point in zip(function_values, kernel, strict=True)
        ]
        return combine(*samples) if combine else functools.reduce(operator.mul, samples)

    normalised_weights = (rotation_weights / rotation_weights.sum()).tolist()
    terms = (weight * evaluate_kernel(matrix) for matrix, weight in zip(matrices, normalised_weights, strict=True))
    integrand: FloatArray = functools.reduce(operator.add, terms)
    if weights is not None:
        integrand = integrand * volume.backend.transfer_array(weights).astype(np.float32)
    if voxelwise:
        return validate_result(integrand, volume)
    return validate_result(volume.backend.xp.sum(integrand, dtype=np.float64) * compute_voxel_volume(volume), volume)
