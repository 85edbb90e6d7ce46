"""Sphere voting in 3D."""

import numpy as np

from gpuinvariants.types import FloatArray, IntArray

from .loader import allocate_zeros, launch_threads


def vote_spheres(
    gradients: FloatArray,
    threshold: FloatArray,
    spacing: tuple[float, float, float],
    grids: IntArray,
    scales: FloatArray,
    cell_count: int,
) -> IntArray:
    _, depth, height, width = gradients.shape
    dz, dy, dx = spacing
    votes = allocate_zeros(cell_count, np.int32)
    launch_threads(
        "spheres.vote_spheres",
        depth * height * width,
        gradients=gradients,
        threshold=threshold,
        grids=grids,
        scales=scales,
        votes=votes,
        radius_count=len(grids),
        height=height,
        width=width,
        dz=dz,
        dy=dy,
        dx=dx,
    )
    return votes
