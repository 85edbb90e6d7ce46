"""The closed path of highest score around each particle."""

from gpuinvariants.types import FloatArray

from .loader import FLOAT_BYTES, allocate, launch_blocks

_MAX_MOVE = 2


def _count_shared_bytes(sample_count: int, ray_count: int, polarity_count: int) -> int:
    """The padded map; then for each polarity two rows of totals, the path and its score, and a byte for each move."""
    map_words = sample_count * (ray_count + 1)
    polarity_words = 2 * (sample_count + 2 * _MAX_MOVE) + ray_count + 1
    move_bytes = 2 * ray_count * sample_count
    return FLOAT_BYTES * map_words + polarity_count * (FLOAT_BYTES * polarity_words + move_bytes)


def find_closed_paths(scores: FloatArray, radii: FloatArray, penalty: float, both_polarities: bool) -> FloatArray:
    particle_count, sample_count, ray_count = scores.shape
    polarity_count = 2 if both_polarities else 1
    borders = allocate((particle_count, ray_count))
    launch_blocks(
        "path.find_closed_paths",
        particle_count,
        block_size=polarity_count * sample_count,
        shared_bytes=_count_shared_bytes(sample_count, ray_count, polarity_count),
        scores=scores,
        radii=radii,
        borders=borders,
        sample_count=sample_count,
        ray_count=ray_count,
        penalty=penalty,
    )
    return borders
