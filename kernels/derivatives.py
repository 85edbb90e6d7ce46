"""Gaussian derivatives on the rays of cubes, and the local shape of the isosurfaces that they give."""

from gpuinvariants.types import FloatArray

from .loader import FLOAT_BYTES, allocate, allocate_zeros, launch_blocks, launch_threads

_SHARED_PLANE_COUNT = 9
_MAX_CUBE_SIZE = 36  # whose planes fit into 48 kB of shared memory
_TERM_COUNT = 8


def sample_derivatives(
    cubes: FloatArray, filters: FloatArray, filter_radius: int, directions: FloatArray, radii: FloatArray
) -> FloatArray:
    cube_count, size = cubes.shape[:2]
    if size > _MAX_CUBE_SIZE:
        raise ValueError(f"The size of cubes must be at most {_MAX_CUBE_SIZE}, not {size}.")
    _, sample_count, ray_count = radii.shape
    has_hessian = len(filters) == 3
    derivatives = allocate_zeros((9 if has_hessian else 3, *radii.shape))
    launch_blocks(
        "derivatives.sample_derivatives",
        cube_count * size,
        shared_bytes=_SHARED_PLANE_COUNT * size * size * FLOAT_BYTES,
        cubes=cubes,
        filters=filters,
        directions=directions,
        radii=radii,
        derivatives=derivatives,
        cube_count=cube_count,
        size=size,
        filter_radius=filter_radius,
        has_hessian=has_hessian,
        sample_count=sample_count,
        ray_count=ray_count,
    )
    return derivatives


def compute_isosurface_terms(
    gradient: FloatArray, magnitude: FloatArray, hessian: FloatArray
) -> tuple[FloatArray, ...]:
    terms = allocate((_TERM_COUNT, *magnitude.shape))
    launch_threads(
        "derivatives.compute_isosurface_terms",
        magnitude.size,
        gradient=gradient,
        magnitudes=magnitude,
        hessian=hessian,
        terms=terms,
    )
    return tuple(terms)
