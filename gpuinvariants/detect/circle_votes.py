"""Circles proposed by voting on a binned stack (thesis 8.2)."""

import functools
import math
from typing import NamedTuple

import numpy as np

from gpuinvariants.detect.edge_threshold import compute_edge_threshold
from gpuinvariants.detect.registry import TileContext
from gpuinvariants.particles import Particles
from gpuinvariants.sampling.flat_field import bin_layers
from gpuinvariants.types import FloatArray, IntArray, RadiusRange
from gpuinvariants.volume import Volume

_MIN_RADIUS_PX = 4.0  # after binning
_MAX_RADIUS_RATIO = 1.2  # between consecutive accumulators
_CELLS_PER_RADIUS = 3.0
_MIN_SUPPORT = 0.3
# A wall's edges also vote for small circles along its inside. Those stay below these fractions of the wall's circle.
_ENCLOSED_SUPPORT_FRACTION = 0.5
_ENCLOSED_RADIUS_FRACTION = 0.7
_SMOOTHED_VOTE_WEIGHT = 12  # what a medium vote adds to its cell after smoothing
_CIRCLE_LENGTH = 6  # of a thinned circular edge, in radii
_MAX_LAYER_DISTANCE = 1.4  # between voting layers, in minimum radii
_MIN_VOTING_LAYER_COUNT = 14
_RAY_COUNT = 48

type _Geometry = tuple[RadiusRange, tuple[float, float], tuple[float, float], float]
"""The arguments of `build_accumulator_layout`."""


class AccumulatorLayout(NamedTuple):
    """One grid of cells for each radius, as `vote_circles` takes them."""

    grids: IntArray
    """(radii, 3): each grid's first cell index, row count and column count."""
    scales: FloatArray
    """(radii, 5): the radius, the cell size, the support of a vote, and the (y, x) of the image's corner in cells."""
    cell_count: int


def list_voting_radii(min_radius: float, max_radius: float) -> FloatArray:
    """Return the geometrically spaced radii that have an accumulator."""
    step_count = math.ceil(math.log(max_radius / min_radius, _MAX_RADIUS_RATIO))
    return np.geomspace(min_radius, max_radius, 1 + step_count)


@functools.lru_cache(maxsize=64)
def build_accumulator_layout(
    radius: RadiusRange, origin: tuple[float, float], extent: tuple[float, float], pixel_size: float
) -> AccumulatorLayout:
    """Lay out the grids for an image of `extent` at `origin` in its field. All tiles of a field share cell borders."""
    radii = list_voting_radii(*radius)
    cell_sizes = np.maximum(radii / _CELLS_PER_RADIUS, pixel_size)
    corner = [1 + start / cell_sizes % 1 for start in origin]
    row_counts, column_counts = (
        np.ceil(offset + length / cell_sizes).astype(int) + 1 for offset, length in zip(corner, extent, strict=True)
    )
    cell_counts = row_counts * column_counts
    grid_ends = np.cumsum(cell_counts)
    vote_support = pixel_size / (_SMOOTHED_VOTE_WEIGHT * _CIRCLE_LENGTH * radii)
    return AccumulatorLayout(
        grids=np.stack([grid_ends - cell_counts, row_counts, column_counts], axis=1).astype(np.int32),
        scales=np.stack([radii, cell_sizes, vote_support, *corner], axis=1).astype(np.float32),
        cell_count=int(grid_ends[-1]),
    )


def _build_grids(geometry: _Geometry) -> IntArray:
    return build_accumulator_layout(*geometry).grids


def _build_scales(geometry: _Geometry) -> FloatArray:
    return build_accumulator_layout(*geometry).scales


def get_layer_stride(volume: Volume, min_radius: float) -> int:
    """Return the largest stride through the layers that does not skip a grain of `min_radius`."""
    stride = round(_MAX_LAYER_DISTANCE * min_radius / volume.spacing[0])
    return max(1, min(stride, volume.shape[0] // _MIN_VOTING_LAYER_COUNT))


def get_first_layer(volume: Volume, layer_stride: int) -> int:
    """Return the offset that centres the voting layers in the stack."""
    return (volume.shape[0] - 1) % layer_stride // 2


def get_bin_factors(volume: Volume, min_radius: float, min_radius_px: float = _MIN_RADIUS_PX) -> tuple[int, int]:
    """Return the (y, x) bin factors that reduce `min_radius` to about `min_radius_px` pixels."""
    y_factor, x_factor = (max(1, round(min_radius / size / min_radius_px)) for size in volume.spacing[1:])
    return y_factor, x_factor


def get_binned_spacing(volume: Volume, factors: tuple[int, int]) -> tuple[float, float]:
    return factors[0] * volume.spacing[1], factors[1] * volume.spacing[2]


def compute_binned_gradients(volume: Volume, min_radius: float) -> tuple[FloatArray, IntArray]:
    """Return the gradients of the voting layers, and the histogram of their squared magnitudes."""
    stride = get_layer_stride(volume, min_radius)
    factors = get_bin_factors(volume, min_radius)
    layers = bin_layers(volume, get_first_layer(volume, stride), stride, factors)
    return volume.backend.ops.compute_layer_gradients(layers, get_binned_spacing(volume, factors))


def propose_circles(volume: Volume, radius: RadiusRange, tile: TileContext | None) -> Particles:
    """Return the circles that many edges point at, scored by their support. Discarded ones and padding score 0."""
    backend = volume.backend
    xp = backend.xp
    z_spacing, y_spacing, x_spacing = volume.spacing
    min_radius = radius[0]
    binned_spacing = get_binned_spacing(volume, get_bin_factors(volume, min_radius))
    extent = (volume.shape[1] * y_spacing, volume.shape[2] * x_spacing)
    geometry = (radius, tile.origin if tile else (0.0, 0.0), extent, max(binned_spacing))
    grids = backend.get_constant(_build_grids, geometry)
    scales = backend.get_constant(_build_scales, geometry)
    cell_count = build_accumulator_layout(*geometry).cell_count

    gradients, histogram = compute_binned_gradients(volume, min_radius)
    threshold = compute_edge_threshold(tile.histogram if tile else histogram, noise_factor=6, peak_fraction=0.12)
    votes = backend.ops.vote_circles(gradients, threshold, binned_spacing, grids, scales, cell_count)
    # Twice the number of grains of `min_radius` that fit in the field on a square grid.
    capacity = 16 + int(2 * extent[0] * extent[1] / (2 * min_radius) ** 2)
    peaks, peak_count = backend.ops.find_peaks(votes, grids, scales, _MIN_SUPPORT, capacity)

    peaks = peaks[: backend.get_active_row_count(peak_count, capacity)]
    support = backend.ops.discard_enclosed_peaks(peaks, _ENCLOSED_SUPPORT_FRACTION, _ENCLOSED_RADIUS_FRACTION)
    _, voting_layer, y, x, radii = peaks.T
    stride = get_layer_stride(volume, min_radius)
    z = (get_first_layer(volume, stride) + stride * voting_layer) * z_spacing
    centres = xp.stack([z, y - y_spacing / 2, x - x_spacing / 2], axis=1)
    border = xp.repeat(xp.maximum(radii, min_radius)[:, None], _RAY_COUNT, axis=1)
    return Particles(centres, border, support)
