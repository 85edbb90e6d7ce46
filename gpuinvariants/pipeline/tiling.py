"""The tiles in which a large field is processed."""

import itertools
import math

from gpuinvariants.io.images import Window

_MAX_TILE_PIXELS = 2**22  # per layer: the number of candidates, and with it the memory, grows with the area

type TileBounds = tuple[range, range]
"""The rows and columns of a tile, without its halo. The tiles of a field are disjoint."""


def _split_axis(length: int, tile_length: int) -> list[range]:
    return [range(start, min(start + tile_length, length)) for start in range(0, length, tile_length)]


def split_into_tiles(shape: tuple[int, int, int], alignment: tuple[int, int], tile_voxels: int) -> list[TileBounds]:
    """Cover a field of `shape` (z, y, x) with tiles that start at multiples of `alignment` (y, x)."""
    depth, height, width = shape
    tile_pixels = min(tile_voxels // depth, _MAX_TILE_PIXELS)
    if height * width <= tile_pixels:
        return [(range(height), range(width))]
    tile_height, tile_width = (max(math.isqrt(tile_pixels) // step, 1) * step for step in alignment)
    return list(itertools.product(_split_axis(height, tile_height), _split_axis(width, tile_width)))


def get_tile_window(
    tile: TileBounds, halo_before: tuple[int, int] = (0, 0), halo_after: tuple[int, int] = (0, 0)
) -> Window:
    """Return all layers of a tile, extended by halos (y, x) in pixels."""
    rows, columns = (
        slice(max(bounds.start - before, 0), bounds.stop + after)
        for bounds, before, after in zip(tile, halo_before, halo_after, strict=True)
    )
    return slice(None), rows, columns
