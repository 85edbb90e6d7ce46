"""The gain of enclosing each sample of a particle's rays, which `find_optimal_surfaces` maximizes."""

import numpy as np

from gpuinvariants.types import FloatArray, IntArray

from .loader import FLOAT_BYTES, allocate, launch_blocks


def compute_surface_gains(profiles: FloatArray, clearances: FloatArray, scale: float) -> IntArray:
    particle_count, sample_count, ray_count = profiles.shape
    gains = allocate(profiles.shape, np.int32)
    launch_blocks(
        "gains.compute_surface_gains",
        particle_count,
        block_size=ray_count,
        shared_bytes=ray_count * FLOAT_BYTES,
        profiles=profiles,
        clearances=clearances,
        gains=gains,
        sample_count=sample_count,
        scale=scale,
    )
    return gains
