"""Cubes around particles, and samples within them."""

import math

from gpuinvariants.types import Array, FloatArray

from .loader import (
    allocate,
    launch_threads,
)


def cut_cubes(stack: Array, centres: FloatArray, steps: FloatArray, size: int) -> FloatArray:
    depth, height, width = stack.shape
    cubes = allocate((len(centres), size, size, size))
    launch_threads(
        "cubes.cut_cubes",
        cubes.size,
        pixel_dtype=stack.dtype,
        stack=stack,
        centres=centres,
        steps=steps,
        cubes=cubes,
        depth=depth,
        height=height,
        width=width,
        size=size,
    )
    return cubes


def sample_cubes(cubes: FloatArray, points: FloatArray) -> FloatArray:
    field_count, particle_count, size = cubes.shape[:3]
    sample_shape = points.shape[1:]
    values = allocate((field_count, *sample_shape))
    launch_threads(
        "cubes.sample_cubes",
        math.prod(sample_shape),
        cubes=cubes,
        points=points,
        values=values,
        field_count=field_count,
        particle_count=particle_count,
        size=size,
    )
    return values
