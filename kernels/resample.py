"""Square patches around particles."""

import math

from gpuinvariants.types import Array, FloatArray

from .loader import (
    allocate,
    launch_threads,
)


def cut_patches(
    stack: Array,
    spacing: tuple[float, float, float],
    centres: FloatArray,
    pixel_sizes: FloatArray,
    size: int,
    flat_field: FloatArray | None = None,
) -> FloatArray:
    depth, height, width = stack.shape
    dz, dy, dx = spacing
    patches = allocate((len(centres), size, size))
    launch_threads(
        "resample.cut_patches",
        patches.size,
        pixel_dtype=stack.dtype,
        stack=stack,
        centres=centres,
        pixel_sizes=pixel_sizes,
        flat_field=pixel_sizes if flat_field is None else flat_field,  # without a flat field it is never read
        patches=patches,
        depth=depth,
        height=height,
        width=width,
        dz=dz,
        dy=dy,
        dx=dx,
        size=size,
        has_flat_field=flat_field is not None,
    )
    return patches


def blur_patches(patches: FloatArray, sigma: float) -> FloatArray:
    _, height, width = patches.shape
    for length, stride in ((width, 1), (height, width)):
        blurred = allocate(patches.shape)
        launch_threads(
            "resample.blur_axis",
            patches.size,
            patches=patches,
            blurred=blurred,
            length=length,
            stride=stride,
            radius=math.ceil(3 * sigma),
            unit_weight=math.exp(-0.5 / sigma**2),
        )
        patches = blurred
    return patches


def isolate_particles(patches: FloatArray, limits: FloatArray) -> FloatArray:
    isolated = allocate(patches.shape)
    launch_threads(
        "resample.isolate_particles",
        patches.size,
        patches=patches,
        limits=limits,
        isolated=isolated,
        size=patches.shape[1],
        ray_count=limits.shape[1],
    )
    return isolated


def rotate_patches(patches: FloatArray, angles: FloatArray) -> FloatArray:
    rotated = allocate(patches.shape)
    launch_threads(
        "resample.rotate_patches", patches.size, patches=patches, angles=angles, rotated=rotated, size=patches.shape[1]
    )
    return rotated
