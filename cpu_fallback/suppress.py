"""Non-maximum suppression of overlapping spheres."""

import numpy as np

from gpuinvariants.types import FloatArray, IntArray

_SEARCH_MARGIN = 1.001  # against rounding


def suppress_overlaps(
    centres: FloatArray, radii: FloatArray, priority: FloatArray, overlap: float
) -> tuple[IntArray, IntArray]:
    """Select spheres in order of `priority`, but none within `overlap` × the sum of the radii of a selected one.

    `centres` is (n, 3). A priority of 0 or less is never selected, and ties go to the first row. Returns the selected
    int32 rows, in that order and padded with zeros, and their int32 count.
    """
    # Sorted by x, the spheres that can overlap a given one are a contiguous range.
    rows = np.flatnonzero(priority > 0)
    rows = rows[np.argsort(centres[rows, 2])]
    sorted_centres = centres[rows].T.copy()
    sorted_radii = radii[rows]
    x = sorted_centres[2]
    search_distance = _SEARCH_MARGIN * overlap * (sorted_radii + sorted_radii.max(initial=0))
    starts, stops = np.searchsorted(x, [x - search_distance, x + search_distance]).tolist()

    is_candidate = np.ones(len(rows), bool)
    selected_rows = np.zeros(len(radii), np.int32)
    selected_count = 0
    for index in np.lexsort((rows, -priority[rows])).tolist():
        if not is_candidate[index]:
            continue
        selected_rows[selected_count] = rows[index]
        selected_count += 1
        neighbours = slice(starts[index], stops[index])
        offsets = sorted_centres[:, neighbours] - sorted_centres[:, index, None]
        min_distance = np.float32(overlap) * (sorted_radii[neighbours] + sorted_radii[index])
        is_candidate[neighbours] &= (offsets * offsets).sum(axis=0) >= min_distance * min_distance
    return selected_rows, np.array(selected_count, np.int32)
