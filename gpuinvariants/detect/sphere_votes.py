"""Spheres proposed by voting on a binned volume (thesis 7.10 and 8.2)."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuinvariants.backend import get_backend
from gpuinvariants.detect.circle_votes import list_voting_radii
from gpuinvariants.detect.edge_threshold import HISTOGRAM_BIN_COUNT, HISTOGRAM_BIT_SHIFT, compute_edge_threshold
from gpuinvariants.detect.registry import TileContext
from gpuinvariants.errors import InputError
from gpuinvariants.particles import Particles
from gpuinvariants.sampling.flat_field import bin_layers
from gpuinvariants.types import Array, FloatArray, IntArray, RadiusRange
from gpuinvariants.volume import Volume

_MIN_RADIUS_PX = 2.7  # after binning
_MIN_BINNED_LENGTH = 3  # the Sobel filter's size
_HISTOGRAM_STRIDE = 3
_CELLS_PER_RADIUS = 2.5
_MIN_SUPPORT = 0.1
_SMOOTHED_VOTE_WEIGHT = 30  # approximately what a strong vote adds to the smoothed cells around it


class _Accumulator(NamedTuple):
    """The votes for one radius."""

    support: FloatArray
    """(z, y, x): the fraction of a complete sphere that votes for each cell."""
    cell_size: float
    corner: FloatArray
    """The (z, y, x) of the volume's corner, in cells, on the host."""


def get_bin_factors(volume: Volume, min_radius: float) -> tuple[int, int, int]:
    """Return the (z, y, x) bin factors for voting, which make the voxels approximately cubic."""
    z_factor, y_factor, x_factor = (
        max(1, min(round(min_radius / size / _MIN_RADIUS_PX), length // _MIN_BINNED_LENGTH))
        for size, length in zip(volume.spacing, volume.shape, strict=True)
    )
    return z_factor, y_factor, x_factor


def bin_volume(volume: Volume, min_radius: float) -> Volume:
    """Sum blocks of voxels. The result's coordinates start at the centre of the first block."""
    factors = get_bin_factors(volume, min_radius)
    z_factor = factors[0]
    sums = bin_layers(volume, 0, 1, factors[1:])
    if z_factor > 1:
        sums = sums[: len(sums) // z_factor * z_factor].reshape(-1, z_factor, *sums.shape[1:]).sum(axis=1)
    z, y, x = (size * factor for size, factor in zip(volume.spacing, factors, strict=True))
    return Volume(sums, (z, y, x))


def _smooth_along(values: Array, *axes: int) -> Array:
    """Convolve with (1, 2, 1) along each axis in turn, which shortens it by 2."""
    for axis in axes:
        values = values.swapaxes(0, axis)
        pair_sums = values[1:] + values[:-1]
        values = (pair_sums[1:] + pair_sums[:-1]).swapaxes(0, axis)
    return values


def _differentiate_along(values: Array, axis: int) -> Array:
    """Take central differences along an axis, which shortens it by 2."""
    values = values.swapaxes(0, axis)
    differences: Array = values[2:] - values[:-2]
    return differences.swapaxes(0, axis)


def compute_binned_gradients(binned_volume: Volume) -> tuple[FloatArray, IntArray]:
    """Return the (4, z, y, x) Sobel gradients that `vote_spheres` takes, and the histogram of their last component."""
    xp = binned_volume.backend.xp
    grey = binned_volume.grey
    z_spacing, y_spacing, x_spacing = binned_volume.spacing
    gradients = xp.zeros((4, *grey.shape), np.float32)
    interior = gradients[:, 1:-1, 1:-1, 1:-1]
    smoothed_z = _smooth_along(grey, 0)
    interior[0] = _smooth_along(_differentiate_along(grey, 0), 1, 2) * np.float32(x_spacing / z_spacing)
    interior[1] = _smooth_along(_differentiate_along(smoothed_z, 1), 2) * np.float32(x_spacing / y_spacing)
    interior[2] = _differentiate_along(_smooth_along(smoothed_z, 1), 2)
    interior[3] = interior[0] * interior[0] + interior[1] * interior[1] + interior[2] * interior[2]

    samples = xp.ascontiguousarray(interior[3, :, ::_HISTOGRAM_STRIDE, ::_HISTOGRAM_STRIDE]).reshape(-1)
    if not samples.size:
        return gradients, xp.zeros(HISTOGRAM_BIN_COUNT, np.int64)
    return gradients, xp.bincount(samples.view(np.int32) >> HISTOGRAM_BIT_SHIFT, minlength=HISTOGRAM_BIN_COUNT)


def _accumulate_votes(
    binned_volume: Volume, radii: FloatArray, tile: TileContext | None
) -> tuple[list[_Accumulator], FloatArray]:
    """Return an accumulator for each radius, and the (1,) squared gradient above which a voxel votes."""
    backend = binned_volume.backend
    spacing = binned_volume.spacing
    gradients, histogram = compute_binned_gradients(binned_volume)
    threshold = compute_edge_threshold(tile.histogram if tile else histogram, noise_factor=4, peak_fraction=0.02)

    # Each grid has a margin of two cells, and all tiles of a field share cell borders.
    origin = tile.origin if tile else (0, 0)
    cell_sizes = radii[:, None] / _CELLS_PER_RADIUS
    corners = 2 + np.array([0, *origin]) / cell_sizes % 1
    shapes = np.ceil(corners + binned_volume.shape * np.array(spacing) / cell_sizes).astype(int) + 2
    cell_counts = shapes.prod(axis=1)
    grid_ends = np.cumsum(cell_counts)
    grids = np.column_stack([grid_ends - cell_counts, shapes]).astype(np.int32)
    scales = np.column_stack([radii, cell_sizes, corners]).astype(np.float32)
    votes = backend.ops.vote_spheres(
        gradients, threshold, spacing, backend.transfer_array(grids), backend.transfer_array(scales), grid_ends[-1]
    )

    vote_supports = math.prod(spacing) ** (2 / 3) / (_SMOOTHED_VOTE_WEIGHT * 4 * np.pi * radii**2)
    accumulators = []
    for index, (start, *shape) in enumerate(grids.tolist()):
        smoothed_votes = _smooth_along(votes[start : start + math.prod(shape)].reshape(shape), 0, 1, 2)
        support = smoothed_votes.astype(np.float32) * np.float32(vote_supports[index])
        accumulators.append(_Accumulator(support, float(cell_sizes[index, 0]), corners[index] - 1))
    return accumulators, threshold


def _find_peaks(support: FloatArray) -> IntArray:
    """Return the (n, 3) indices of local maxima with enough support. Overlap suppression resolves ties later."""
    xp = get_backend(support).xp
    dilated = support
    for axis in range(3):
        dilated = dilated.swapaxes(0, axis)
        dilated = xp.maximum(xp.maximum(dilated[2:], dilated[:-2]), dilated[1:-1]).swapaxes(0, axis)
    return xp.argwhere(support[1:-1, 1:-1, 1:-1] >= xp.maximum(dilated, np.float32(_MIN_SUPPORT))) + 1


def sphere_votes(volume: Volume, radius: float) -> Volume:
    """Compute the voxel-wise vectorial invariant for bright spheres (thesis eq. 7.71).

    Parameters
    ----------
    volume : Volume
        A true 3D volume, on either backend.
    radius : float
        The spheres' radius, in the volume's unit.

    Returns
    -------
    Volume
        The fraction of a sphere's surface that is present around each voxel, about 1 for a complete, distinct sphere.
        Its voxels are cubes of 0.4 × `radius`, and its corner coincides with that of `volume`.

    Examples
    --------
    >>> distance = np.linalg.norm(np.indices((40, 40, 40)) - 21.5, axis=0)
    >>> votes = gi.sphere_votes(gi.Volume(distance < 10, voxel_size=(1, 1, 1)), radius=10)
    >>> votes.voxel_size, np.argwhere(votes.grey == votes.grey.max()).tolist()
    ((4.0, 4.0, 4.0), [[5, 5, 5]])
    """
    if not 0 < radius < math.inf:
        raise InputError(f"radius must be a positive length, not {radius}.")
    (accumulator,), _ = _accumulate_votes(bin_volume(volume, radius), np.array([radius]), tile=None)
    cell_size = accumulator.cell_size
    return Volume(accumulator.support[1:-1, 1:-1, 1:-1], (cell_size, cell_size, cell_size))


def propose_spheres(
    binned_volume: Volume, radius: RadiusRange, tile: TileContext | None
) -> tuple[Particles, FloatArray]:
    """Return the spheres that many edges point at, scored by their support, and the (1,) Sobel edge threshold."""
    backend = binned_volume.backend
    xp = backend.xp
    radii = list_voting_radii(*radius)
    accumulators, squared_threshold = _accumulate_votes(binned_volume, radii, tile)
    proposals = []
    for sphere_radius, (support, cell_size, corner) in zip(radii.tolist(), accumulators, strict=True):
        peaks = _find_peaks(support)
        first_cell_centre = (0.5 - corner) * cell_size - np.array(binned_volume.spacing) / 2
        centres = peaks.astype(np.float32) * cell_size + backend.transfer_array(first_cell_centre.astype(np.float32))
        spheres = Particles.from_circles(centres, xp.full(len(peaks), sphere_radius), "confocal")
        proposals.append(replace(spheres, score=support[tuple(peaks.T)]))
    return Particles.concatenate(proposals), xp.sqrt(squared_threshold)
