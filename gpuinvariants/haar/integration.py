"""The integral over all kernel positions, computed tile by tile."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuinvariants.backend import choose_backend
from gpuinvariants.errors import InputError
from gpuinvariants.haar.convolution import Box, Tile, compute_max_span, compute_voxel_volume
from gpuinvariants.haar.validation import check_weights, validate_result
from gpuinvariants.types import Array, BackendChoice, FloatArray
from gpuinvariants.volume import Volume

DEFAULT_TILE_VOXELS = 2**23

type Extent = Sequence[float] | FloatArray
"""A length along each of z, y and x, in the volume's unit."""
type MapGenerator = Callable[[Tile], Iterator[FloatArray]]
"""Yields, for each invariant, its value at each position of a tile."""

NO_MARGIN: Extent = (0, 0, 0)


def _to_slices(box: Box) -> tuple[slice, ...]:
    return tuple(slice(indices.start, indices.stop) for indices in box)


def _to_voxel_counts(extent: Extent, volume: Volume) -> list[int]:
    voxel_counts = [math.ceil(length / spacing) for length, spacing in zip(extent, volume.spacing, strict=True)]
    if volume.is_planar:
        voxel_counts[0] = 0
    return voxel_counts


def _split_box(box: Box, max_voxel_count: int) -> Iterator[Box]:
    """Split `box` into tiles, by halving the longest side until a tile has at most `max_voxel_count` voxels."""
    tile_shape = [len(indices) for indices in box]
    while math.prod(tile_shape) > max_voxel_count:
        longest_axis = int(np.argmax(tile_shape))
        tile_shape[longest_axis] = math.ceil(tile_shape[longest_axis] / 2)
    axis_ranges = [
        [indices[start : start + side] for start in range(0, len(indices), side)]
        for indices, side in zip(box, tile_shape, strict=True)
    ]
    return itertools.product(*axis_ranges)


def _get_input_range(outputs: range, kernel_radius: int, length: int) -> range:
    """Return the indices from 0 to `length` - 1 within `kernel_radius` of `outputs`, or else the nearest one."""
    start = min(max(outputs.start - kernel_radius, 0), length - 1)
    stop = max(min(outputs.stop + kernel_radius, length), 1)
    return range(start, stop)


@dataclass(frozen=True, eq=False, kw_only=True)
class Integrator:
    """The options that all invariants share. The public functions document them."""

    voxelwise: bool = False
    weights: Array | None = None
    backend: BackendChoice | None = None
    tile_voxels: int = DEFAULT_TILE_VOXELS

    def __post_init__(self) -> None:
        if not self.tile_voxels >= 1:
            raise InputError(f"tile_voxels must be at least 1, not {self.tile_voxels}.")

    @property
    def needs_voxel_values(self) -> bool:
        """Whether the invariant is needed at each voxel. Positions outside the volume are then omitted."""
        return self.voxelwise or self.weights is not None

    def iterate_tiles(self, volume: Volume, kernel_extent: Extent, margin: Extent = NO_MARGIN) -> Iterator[Tile]:
        """Yield tiles whose positions cover the volume and `margin` around it."""
        check_weights(self.weights, volume)
        backend = volume.backend if self.backend is None else choose_backend(self.backend)
        kernel_radii = _to_voxel_counts(kernel_extent, volume)
        paddings = _to_voxel_counts(NO_MARGIN if self.needs_voxel_values else margin, volume)
        positions = tuple(
            range(-padding, length + padding) for padding, length in zip(paddings, volume.shape, strict=True)
        )
        for output_box in _split_box(positions, self.tile_voxels):
            input_box = tuple(map(_get_input_range, output_box, kernel_radii, volume.shape))
            # The kernel need not extend beyond the most distant input voxel.
            clipped_radii = tuple(
                min(radius, compute_max_span(outputs, inputs) - 1)
                for outputs, inputs, radius in zip(output_box, input_box, kernel_radii, strict=True)
            )
            tile_volume = replace(volume, data=volume.data[:, *_to_slices(input_box)]).to(backend)
            yield Tile(tile_volume, output_box=output_box, input_box=input_box, kernel_radii=clipped_radii)

    def integrate(
        self, volume: Volume, generate_maps: MapGenerator, *, kernel_extent: Extent, margin: Extent
    ) -> FloatArray:
        """Return each map's integral (maps,), or with `voxelwise` its values (maps, z, y, x), on the volume's backend.

        `margin` is how far outside the volume a position can still have a value other than 0.
        """
        result: FloatArray | None = None
        for tile in self.iterate_tiles(volume, kernel_extent, margin):
            xp = tile.volume.backend.xp
            maps = self._apply_weights(tile, generate_maps(tile))
            if self.voxelwise:
                tile_values = volume.backend.transfer_array(xp.stack(list(maps)))
                if result is None:
                    result = volume.backend.xp.empty((len(tile_values), *volume.shape), np.float32)
                result[:, *_to_slices(tile.output_box)] = tile_values
            else:
                tile_sums = volume.backend.transfer_array(xp.stack([values.sum(dtype=np.float64) for values in maps]))
                result = tile_sums if result is None else result + tile_sums
        assert result is not None  # a volume is never empty
        return validate_result(result if self.voxelwise else result * compute_voxel_volume(volume), volume)

    def _apply_weights(self, tile: Tile, maps: Iterator[FloatArray]) -> Iterator[FloatArray]:
        if self.weights is None:
            return maps
        tile_weights = tile.volume.backend.transfer_array(self.weights[_to_slices(tile.output_box)]).astype(np.float32)
        return (values * tile_weights for values in maps)
