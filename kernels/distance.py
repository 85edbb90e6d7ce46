"""L1 distances, which no matrix product gives."""

from gpuinvariants.types import FloatArray

from .loader import allocate, divide_rounding_up, launch_blocks

_TILE_SIZE = 16


def compute_l1_distances(first: FloatArray, second: FloatArray) -> FloatArray:
    distances = allocate((len(first), len(second)))
    tile_count = divide_rounding_up(len(first), _TILE_SIZE) * divide_rounding_up(len(second), _TILE_SIZE)
    launch_blocks(
        "distance.compute_l1_distances",
        tile_count,
        block_size=_TILE_SIZE**2,
        first=first,
        second=second,
        distances=distances,
        row_count=len(first),
        column_count=len(second),
        feature_count=first.shape[1],
    )
    return distances
