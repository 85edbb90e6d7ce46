"""Samples along the rays from a patch's centre. Derivatives are 3 × 3 Scharr differences, which are isotropic."""

import functools
import math
from collections.abc import Callable

import cv2
import numpy as np

from gpuinvariants.types import Array, FloatArray

from .resample import remap_bilinear

type DerivativeOrder = tuple[int, int]
"""Along y and along x."""

EPSILON = np.float32(1e-30)
"""Makes 0 / 0 zero without imposing a scale on grey values."""
_FLAT_GRADIENT = np.float32(1e-12)  # puts the angles of a uniform patch in the middle of their range
_MAX_REMAP_WIDTH = 2**15 - 2

_SMOOTHING = np.array([0.1875, 0.625, 0.1875], np.float32)
_SECOND_DIFFERENCE = np.array([1, -2, 1], np.float32)
_BORDER = cv2.BORDER_REPLICATE
_FILTERS: dict[DerivativeOrder, tuple[Callable[[Array], Array], float]] = {
    (1, 0): (lambda patch: cv2.Scharr(patch, -1, 0, 1, borderType=_BORDER), 1 / 32),
    (0, 1): (lambda patch: cv2.Scharr(patch, -1, 1, 0, borderType=_BORDER), 1 / 32),
    (2, 0): (lambda patch: cv2.sepFilter2D(patch, -1, _SMOOTHING, _SECOND_DIFFERENCE, borderType=_BORDER), 1),
    (1, 1): (lambda patch: cv2.Sobel(patch, -1, 1, 1, borderType=_BORDER), 1 / 4),
    (0, 2): (lambda patch: cv2.sepFilter2D(patch, -1, _SECOND_DIFFERENCE, _SMOOTHING, borderType=_BORDER), 1),
}
"""Each derivative's filter, and the factor that normalizes its samples."""
_GRADIENT = [(1, 0), (0, 1)]
_HESSIAN = [(2, 0), (1, 1), (0, 2)]


@functools.cache
def get_ray_directions(ray_count: int) -> FloatArray:
    """(2, rays): the (y, x) of evenly spaced unit vectors."""
    angles = np.arange(ray_count) * (2 * np.pi / ray_count)
    return np.array([np.sin(angles), np.cos(angles)], np.float32)


def _sample_images(images: FloatArray, positions: FloatArray, out: FloatArray) -> None:
    """Fill contiguous `out`. OpenCV hands several rows to its threads, which costs more than it saves on so few."""
    rows, columns = positions
    if 0 < (sample_count := math.prod(out.shape[1:])) <= _MAX_REMAP_WIDTH:
        rows, columns, out = (array.reshape(-1, 1, sample_count) for array in (rows, columns, out))
    for image, y, x, samples in zip(images, rows, columns, out, strict=True):
        remap_bilinear(image, y, x, samples)


def _get_sample_positions(radii: FloatArray, size: int) -> FloatArray:
    """(2, n, samples, rays): the row and the column of each sample in a patch of `size` pixels."""
    positions = get_ray_directions(radii.shape[2])[:, None, None] * radii
    positions += np.float32((size - 1) / 2)
    return positions


def _sample_derivatives(patches: FloatArray, radii: FloatArray, orders: list[DerivativeOrder]) -> FloatArray:
    """(orders, n, samples, rays). Each filter runs once, on the sampled parts of all patches as one tall image."""
    derivatives = np.empty((len(orders), *radii.shape), np.float32)
    if not derivatives.size:
        return derivatives
    particle_count, size, _ = patches.shape
    margin = int(max(0, (size - 1) / 2 - radii.max() - 1))
    positions = _get_sample_positions(radii, size)
    positions -= np.float32(margin)  # is exact, so a particle's samples do not depend on the others

    width = size - 2 * margin
    padded = np.empty((particle_count, width + 2, width), np.float32)
    padded[:, 1:-1] = patches[:, margin : size - margin, margin : size - margin]
    padded[:, 0] = padded[:, 1]
    padded[:, -1] = padded[:, -2]
    for derivative, order in zip(derivatives, orders, strict=True):
        apply_filter, factor = _FILTERS[order]
        filtered = apply_filter(padded.reshape(-1, width)).reshape(padded.shape)
        _sample_images(filtered[:, 1:-1], positions, derivative)
        if factor != 1:
            derivative *= np.float32(factor)
    return derivatives


def _rotate_to_ray_frame(gradient_y: FloatArray, gradient_x: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the radial and the tangential component."""
    sin, cos = get_ray_directions(gradient_y.shape[2])
    return gradient_y * sin + gradient_x * cos, gradient_y * cos - gradient_x * sin


def sample_rays(patches: FloatArray, radii: FloatArray, order: int) -> FloatArray:
    """Bilinear samples at `radii` (n, samples, rays) pixels from the patch centres, as (components, n, samples, rays).

    Order 0 gives the value. Order 1 gives the radial and the tangential gradient.
    """
    if order == 0:
        values = np.empty((1, *radii.shape), np.float32)
        _sample_images(patches, _get_sample_positions(radii, patches.shape[1]), values[0])
        return values
    return np.array(_rotate_to_ray_frame(*_sample_derivatives(patches, radii, _GRADIENT)))


def sample_band(
    patches: FloatArray,
    pixel_sizes: FloatArray,
    guide: FloatArray,
    slope: FloatArray,
    boundary_distance: FloatArray,
    factors: FloatArray,
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """At `factors` times each `guide` border: the radii, the gradient along the guide's normal, and its magnitude.

    Each is (n, factors, rays). `pixel_sizes` is (n,). `guide`, `slope` and `boundary_distance` are (n, rays): `slope`
    is the tangent of the angle between the guide's normal and the ray, and past `boundary_distance` the gradient is 0.
    """
    radii = guide[:, None] * factors[:, None]
    gradient_y, gradient_x = _sample_derivatives(patches, radii / pixel_sizes[:, None, None], _GRADIENT)
    is_inside = (radii <= boundary_distance[:, None]).astype(np.float32)
    gradient_y *= is_inside
    gradient_x *= is_inside
    magnitude = _compute_magnitudes(gradient_y, gradient_x)
    sin, cos = get_ray_directions(guide.shape[1])
    normal_length = np.sqrt(1 + slope * slope)
    gradient_y *= ((sin - slope * cos) / normal_length)[:, None]
    gradient_x *= ((cos + slope * sin) / normal_length)[:, None]
    gradient_y += gradient_x
    return radii, gradient_y, magnitude


def _compute_magnitudes(y: FloatArray, x: FloatArray) -> FloatArray:
    magnitudes = np.empty(x.shape, np.float32)
    if x.size:
        cv2.magnitude(x.reshape(len(x), -1), y.reshape(len(y), -1), magnitudes.reshape(len(x), -1))
    return magnitudes


def _compute_half_turns(y: FloatArray, x: FloatArray) -> FloatArray:
    """The angle of (y ≥ 0, x) in units of π, to 0.01°. Without AVX-512, NumPy's arctan2 takes 60 times as long."""
    angle: Array = cv2.phase(x.reshape(len(x), -1), y.reshape(len(y), -1)).reshape(x.shape)
    angle *= np.float32(1 / np.pi)
    return angle


def sample_structure(patches: FloatArray, radii: FloatArray, scale: float) -> tuple[FloatArray, ...]:
    """Nine (n, samples, rays) measures of the first and second derivatives, which `descriptors.shells` names.

    Curvatures are compared with gradients over a length of `scale` pixels. Grey values should be of the order of 1.
    """
    gradient_y, gradient_x, yy, xy, xx = _sample_derivatives(patches, radii, _GRADIENT + _HESSIAN)
    radial, tangential = _rotate_to_ray_frame(gradient_y, gradient_x)
    squared_radial = radial * radial
    squared_tangential = tangential * tangential
    squared_gradient = squared_radial + squared_tangential
    gradient = np.sqrt(squared_gradient)

    # The Hessian H in the ray's frame (r, t): H_rr + H_tt, H_rr - H_tt and 2 H_rt.
    sin, cos = get_ray_directions(radii.shape[2])
    sin2 = 2 * sin * cos
    cos2 = cos * cos - sin * sin
    axis_difference = xx - yy
    laplacian = xx + yy
    anisotropy = axis_difference * cos2 + xy * (2 * sin2)
    shear = xy * (2 * cos2) - axis_difference * sin2

    squared_ridge = anisotropy * anisotropy + shear * shear
    ridge = np.sqrt(squared_ridge)
    curvedness = np.sqrt(laplacian * laplacian + squared_ridge)
    scaled_curvedness = np.float32(2 * scale) * curvedness
    # The second derivative along the isophote minus that along the gradient.
    curvature_difference = (anisotropy * (squared_tangential - squared_radial) - 2 * shear * radial * tangential) / (
        squared_gradient + EPSILON
    )
    padded_gradient = gradient + _FLAT_GRADIENT
    curvature_factor = np.float32(-1.5 * scale)
    return (
        gradient,
        _compute_half_turns(np.abs(tangential), radial),
        curvedness,
        _compute_half_turns(ridge + _FLAT_GRADIENT, -laplacian),
        ridge,
        _compute_half_turns(np.abs(shear), anisotropy),
        # Twice the angle of (scaled_curvedness, gradient).
        _compute_half_turns(2 * scaled_curvedness * gradient, squared_gradient - scaled_curvedness * scaled_curvedness),
        _compute_half_turns(padded_gradient, curvature_factor * (laplacian + curvature_difference)),
        _compute_half_turns(padded_gradient, curvature_factor * (laplacian - curvature_difference)),
    )
