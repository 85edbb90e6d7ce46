"""Samples along the rays from a patch's centre."""

from gpuinvariants.types import FloatArray

from .loader import allocate, launch_threads

_STRUCTURE_COMPONENT_COUNT = 9


def sample_rays(patches: FloatArray, radii: FloatArray, order: int) -> FloatArray:
    _, sample_count, ray_count = radii.shape
    components = allocate((order + 1, *radii.shape))
    launch_threads(
        "rays.sample_rays",
        radii.size,
        patches=patches,
        radii=radii,
        components=components,
        size=patches.shape[1],
        sample_count=sample_count,
        ray_count=ray_count,
        order=order,
    )
    return components


def sample_band(
    patches: FloatArray,
    pixel_sizes: FloatArray,
    guide: FloatArray,
    slope: FloatArray,
    boundary_distance: FloatArray,
    factors: FloatArray,
) -> tuple[FloatArray, FloatArray, FloatArray]:
    particle_count, ray_count = guide.shape
    components = allocate((3, particle_count, len(factors), ray_count))
    launch_threads(
        "rays.sample_band",
        guide.size * len(factors),
        patches=patches,
        pixel_sizes=pixel_sizes,
        guide=guide,
        slope=slope,
        boundary_distance=boundary_distance,
        factors=factors,
        components=components,
        size=patches.shape[1],
        sample_count=len(factors),
        ray_count=ray_count,
    )
    radii, normal_gradient, magnitude = components
    return radii, normal_gradient, magnitude


def sample_structure(patches: FloatArray, radii: FloatArray, scale: float) -> tuple[FloatArray, ...]:
    _, sample_count, ray_count = radii.shape
    components = allocate((_STRUCTURE_COMPONENT_COUNT, *radii.shape))
    launch_threads(
        "rays.sample_structure",
        radii.size,
        patches=patches,
        radii=radii,
        components=components,
        size=patches.shape[1],
        sample_count=sample_count,
        ray_count=ray_count,
        scale=scale,
    )
    return tuple(components)
