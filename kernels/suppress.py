"""Non-maximum suppression of overlapping spheres."""

import numpy as np

from gpuinvariants.types import FloatArray, IntArray

from .loader import WARP_SIZE, allocate, allocate_zeros, launch_blocks, launch_threads

_CHUNK_SIZE = 256


def suppress_overlaps(
    centres: FloatArray, radii: FloatArray, priority: FloatArray, overlap: float
) -> tuple[IntArray, IntArray]:
    sphere_count = len(radii)
    order = allocate_zeros(sphere_count, np.int32)
    launch_threads("suppress.rank_spheres", WARP_SIZE * sphere_count, priority=priority, order=order)

    selected_rows = allocate_zeros(sphere_count, np.int32)
    selected_count = allocate(1, np.int32)
    launch_blocks(
        "suppress.select_spheres",
        1,
        block_size=_CHUNK_SIZE,
        centres=centres,
        radii=radii,
        order=order,
        scratch=allocate((sphere_count, 4)),
        selected_rows=selected_rows,
        selected_count=selected_count,
        sphere_count=sphere_count,
        overlap=overlap,
    )
    return selected_rows, selected_count[0]
