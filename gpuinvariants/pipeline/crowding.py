"""An estimate of a stack's particle count from a few of its host pixels, which sizes the lists of its CUDA graph."""

import math

import numpy as np

from gpuinvariants.types import RadiusRange
from gpuinvariants.volume import Volume

_SAMPLED_LAYERS = 5
_CELLS_PER_MIN_RADIUS = 2
_QUANTILE_STRIDE = 17
# As multiples of the steps' lower quartile, which is noise. The maximum over several layers raises that quartile.
_MIN_STACK_EDGE_STEP = 6
_MIN_PLANE_EDGE_STEP = 11
_EDGE_CELLS_PER_RADIUS = 6
"""The edge cells of one particle for each cell of its radius. It is set low, so that the estimate errs upwards."""


def estimate_particle_count(volume: Volume, radius: RadiusRange) -> float:
    """Divide the length of the edges in a coarse grid by that of a particle in the middle of the `radius` range."""
    depth = volume.shape[0]
    cell_size = radius[0] / _CELLS_PER_MIN_RADIUS
    row_stride, column_stride = (max(round(cell_size / pixel_size), 1) for pixel_size in volume.spacing[1:])
    layer_stride = math.ceil(depth / _SAMPLED_LAYERS)
    channel = 1 if volume.is_colour else volume.channel or 0
    grid = volume.data[channel, layer_stride // 2 :: layer_stride, ::row_stride, ::column_stride].astype(np.float32)
    steps = np.abs(grid[..., 1:] - grid[..., :-1]).max(axis=0)
    samples = np.sort(steps.ravel()[::_QUANTILE_STRIDE])
    if not len(samples):
        return 0.0
    min_step = _MIN_STACK_EDGE_STEP if len(grid) > 1 else _MIN_PLANE_EDGE_STEP
    edge_count = np.count_nonzero(steps > min_step * samples[len(samples) // 4])
    return edge_count / (_EDGE_CELLS_PER_RADIUS * math.sqrt(radius[0] * radius[1]) / cell_size)
