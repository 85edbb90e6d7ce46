"""The marginal gains of a facility-location objective."""

from gpuinvariants.types import FloatArray, IntArray

from .loader import WARP_SIZE, allocate, launch_threads


def compute_coverage_gains(
    similarity: FloatArray, neighbours: IntArray, coverage: FloatArray, rows: IntArray
) -> FloatArray:
    gains = allocate(len(rows))
    launch_threads(
        "coverage.compute_coverage_gains",
        WARP_SIZE * len(rows),
        similarity=similarity,
        neighbours=neighbours,
        coverage=coverage,
        rows=rows,
        gains=gains,
        column_count=similarity.shape[1],
        is_sparse=neighbours.size > 0,
    )
    return gains
