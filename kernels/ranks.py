"""Order statistics."""

from gpuinvariants.types import FloatArray, IntArray

from .loader import WARP_SIZE, allocate, launch_threads


def select_rank(samples: FloatArray, rank: int) -> FloatArray:
    row_count, sample_count = samples.shape
    selected = allocate(row_count)
    launch_threads(
        "ranks.select_rank", samples.size, samples=samples, selected=selected, sample_count=sample_count, rank=rank
    )
    return selected


def find_segment_minima(values: FloatArray, starts: IntArray) -> FloatArray:
    row_count, column_count = values.shape
    segment_count = len(starts) - 1
    minima = allocate((row_count, segment_count))
    launch_threads(
        "ranks.find_segment_minima",
        minima.size * WARP_SIZE,
        values=values,
        starts=starts,
        minima=minima,
        column_count=column_count,
        segment_count=segment_count,
    )
    return minima
