"""The closed surface of highest gain around each particle, as a minimum cut."""

import numpy as np

from gpuinvariants.types import IntArray

from .loader import allocate, launch_blocks

_NODE_ARRAY_COUNT = 3  # balances, inflows and outward flows
_SHARED_BYTES_PER_NODE = 4  # two heights


def find_optimal_surfaces(gains: IntArray, neighbours: IntArray, stiffness: int) -> IntArray:
    particle_count, sample_count, ray_count = gains.shape
    inside_counts = allocate((particle_count, ray_count), np.int32)
    launch_blocks(
        "surfaces.find_optimal_surfaces",
        particle_count,
        block_size=ray_count,
        shared_bytes=_SHARED_BYTES_PER_NODE * sample_count * ray_count,
        gains=gains,
        neighbours=neighbours,
        workspace=allocate((particle_count, _NODE_ARRAY_COUNT + len(neighbours), sample_count, ray_count), np.int32),
        inside_counts=inside_counts,
        sample_count=sample_count,
        slot_count=len(neighbours),
        stiffness=stiffness,
    )
    return inside_counts
