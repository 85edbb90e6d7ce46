"""Gaussian derivatives on the rays of cubes, and the local shape of the isosurfaces that they give."""

import numpy as np

from gpuinvariants.types import FloatArray

from .cubes import sample_cubes
from .rays import EPSILON

# Derivative orders along (z, y, x).
_GRADIENT_ORDERS = ((1, 0, 0), (0, 1, 0), (0, 0, 1))
_HESSIAN_ORDERS = ((2, 0, 0), (0, 2, 0), (0, 0, 2), (0, 1, 1), (1, 0, 1), (1, 1, 0))


def sample_derivatives(
    cubes: FloatArray, filters: FloatArray, filter_radius: int, directions: FloatArray, radii: FloatArray
) -> FloatArray:
    """Filter (n, size, size, size) cubes, and sample them at `radii` (n, samples, rays) along (3, rays) `directions`.

    `filters` (2 or 3, size, size) has the matrix of each derivative order, which is 0 beyond `filter_radius` from its
    diagonal. Returns (3 or 9, n, samples, rays): the derivatives z, y, x and then zz, yy, xx, yx, zx, zy. `size` is at
    most 36.
    """
    cube_count, size = cubes.shape[:2]
    orders = _GRADIENT_ORDERS + (_HESSIAN_ORDERS if len(filters) == 3 else ())
    # Derivatives with equal leading orders share those passes.
    filtered_z = [(matrix @ cubes.reshape(cube_count, size, -1)).reshape(cubes.shape) for matrix in filters]
    filtered_zy = {(z, y): (filters[y] @ filtered_z[z]).reshape(-1, size) for z, y in {order[:2] for order in orders}}
    fields = np.empty((len(orders), *cubes.shape), np.float32)
    for field, (z, y, x) in zip(fields, orders, strict=True):
        np.matmul(filtered_zy[z, y], filters[x].T, out=field.reshape(-1, size))
    return sample_cubes(fields, directions[:, None, None] * radii)


def _compute_half_turns(y: FloatArray, x: FloatArray) -> FloatArray:
    """The angle of (y, x ≥ 0) in units of π. NumPy's arctan2 takes twice as long."""
    angles: FloatArray = np.arctan(y / (x + EPSILON)) * np.float32(1 / np.pi)
    return angles


def compute_isosurface_terms(
    gradient: FloatArray, magnitude: FloatArray, hessian: FloatArray
) -> tuple[FloatArray, ...]:
    """Terms that rotation preserves, from a `gradient` (3, ...), its `magnitude` and a `hessian` (6, ...).

    The isosurface's principal curvatures k1 ≥ k2 come from the Hessian within the plane perpendicular to the gradient.
    Returns, each shaped like `magnitude`: k1 + k2 and k1 - k2; then from 0 to 1 the curvedness, the shape index, k1, k2
    and the spot index; and the Hessian's norm.
    """
    z, y, x = gradient / (magnitude + EPSILON)
    zz, yy, xx, yx, zx, zy = hessian
    laplacian = zz + yy + xx
    squared_norm = zz * zz + yy * yy + xx * xx + 2 * (yx * yx + zx * zx + zy * zy)

    # Until the end, the curvatures are multiplied by `magnitude`.
    hessian_normal = (zz * z + zy * y + zx * x, zy * z + yy * y + yx * x, zx * z + yx * y + xx * x)
    along_normal = hessian_normal[0] * z + hessian_normal[1] * y + hessian_normal[2] * x
    squared_length = sum(component * component for component in hessian_normal)
    curvature_sum = laplacian - along_normal
    square_sum = np.maximum(squared_norm - 2 * squared_length + along_normal * along_normal, 0)
    difference = np.sqrt(np.maximum(2 * square_sum - curvature_sum * curvature_sum, 0))
    return (
        curvature_sum / (magnitude + EPSILON),
        difference / (magnitude + EPSILON),
        2 * _compute_half_turns(4 * np.sqrt(square_sum), magnitude),
        _compute_half_turns(curvature_sum, difference) + 0.5,
        _compute_half_turns(4 * (curvature_sum + difference), magnitude) + 0.5,
        _compute_half_turns(4 * (curvature_sum - difference), magnitude) + 0.5,
        0.5 + laplacian / np.sqrt(12 * squared_norm + EPSILON),  # laplacian² ≤ 3 × the squared norm
        np.sqrt(squared_norm),
    )
