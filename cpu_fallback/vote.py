"""Sphere voting within layers (thesis algorithms 8.1 and 8.3).

Each radius has its own grid, with cells in proportion to the radius. `grids` is int32 (radii, 3): the first index of
the grid in the flat list of all cells, its height and its width. `scales` is (radii, 5): the radius, the cell size,
the factor from smoothed votes to support (the fraction of a full circle), and the position of the image corner on the
grid (y, x, in cells, from 1 to 2). The outermost cells receive no votes.
"""

import cv2
import numpy as np

from gpuinvariants.parallel import map_in_parallel
from gpuinvariants.types import Array, FloatArray, IntArray

from .edges import find_gradient_maxima, get_neighbour_steps, get_vote_weights

_HISTOGRAM_BINS = 4096
_HISTOGRAM_SHIFT = 19  # leaves the exponent of a float and the top 4 bits of its mantissa
_NEIGHBOUR_ROWS, _NEIGHBOUR_COLUMNS = np.indices((3, 3)).reshape(2, 9, 1) - 1


def compute_layer_gradients(layers: FloatArray, spacing: tuple[float, float]) -> tuple[FloatArray, IntArray]:
    """Sobel gradients as (3, z, y, x): along y, along x, and the squared magnitude, which is 0 on the border.

    Also returns an int32 histogram of the squared magnitude at every third row and column, by its top 12 bits.
    """
    dy, dx = spacing
    gradients = np.empty((3, *layers.shape), np.float32)

    def differentiate_layer(layer: int) -> IntArray:
        gradient_y, gradient_x, energy = gradients[:, layer]
        cv2.Sobel(layers[layer], cv2.CV_32F, 0, 1, gradient_y, borderType=cv2.BORDER_REPLICATE)
        cv2.Sobel(layers[layer], cv2.CV_32F, 1, 0, gradient_x, borderType=cv2.BORDER_REPLICATE)
        if dy != dx:
            gradient_y *= np.float32(dx / dy)
        np.multiply(gradient_y, gradient_y, out=energy)
        energy += gradient_x * gradient_x
        _clear_borders(energy)
        bins = energy[1:-1:3, 1:-1:3].view(np.int32) >> _HISTOGRAM_SHIFT
        return np.bincount(bins.ravel(), minlength=_HISTOGRAM_BINS)

    histograms = map_in_parallel(differentiate_layer, range(len(layers)), layers[0].size)
    return gradients, np.sum(histograms, axis=0, dtype=np.int32)


def _clear_borders(images: Array) -> None:
    images[..., 0, :] = images[..., -1, :] = images[..., 0] = images[..., -1] = 0


def _thin_edges(gradients: FloatArray, threshold: FloatArray) -> tuple[IntArray, FloatArray, FloatArray]:
    """Return the flat index, the (2, n) unit normal and the energy of each local maximum along its gradient."""
    components = gradients.reshape(3, -1)
    energy = components[2]
    indices = np.flatnonzero(energy > threshold[0])
    edges = components.take(indices, axis=1)
    edges[:2] /= np.sqrt(edges[2])
    row_steps, column_steps = get_neighbour_steps(edges[:2])
    maxima = find_gradient_maxima(energy, indices, row_steps * gradients.shape[3] + column_steps)
    edges = edges.take(maxima, axis=1)
    return indices[maxima], edges[:2], edges[2]


def _find_cells(positions: FloatArray, offsets: FloatArray, cell_size: float, origin: float, count: int) -> IntArray:
    """(2, n): along one axis of `count` cells, the cell of each position plus and minus its offset, or the last one."""
    targets = np.empty((2, len(positions)), np.float32)
    np.add(positions, offsets, out=targets[0])
    np.subtract(positions, offsets, out=targets[1])
    targets /= cell_size
    targets += origin
    return targets.clip(0, count - 1, out=targets).astype(np.int32)


def _smooth_votes(padded_votes: IntArray, row_length: int) -> IntArray:
    """Convolve flat votes with (1, 2, 1) along y and x, which drops `row_length` + 1 cells of padding at each end.

    The grids' borders are 0, so no vote spreads to the next row or layer.
    """
    sums = padded_votes
    for step in (1, 1, row_length, row_length):
        sums = sums[step:] + sums[:-step]
    return sums


def _reduce_layers(votes: IntArray) -> tuple[IntArray, IntArray]:
    """Return the maximum of (z, cells) votes and its first layer. `argmax` along z would take ten times as long."""
    depth = len(votes)
    max_votes = votes.max(axis=0)
    ranks = np.arange(depth, 0, -1, dtype=np.min_scalar_type(depth))
    return max_votes, depth - ((votes == max_votes).view(np.uint8) * ranks[:, None]).max(axis=0)


def vote_circles(
    gradients: FloatArray,
    threshold: FloatArray,
    spacing: tuple[float, float],
    grids: IntArray,
    scales: FloatArray,
    cell_count: int,
) -> IntArray:
    """Each thinned edge whose squared gradient exceeds `threshold` (1,) votes one radius to either side, in its layer.

    Returns int32 (2, cells): for each cell the maximum of the smoothed votes over the layers, and the first such layer.
    """
    _, depth, height, width = gradients.shape
    indices, (normal_y, normal_x), energy = _thin_edges(gradients, threshold)
    stack_rows = indices // width
    layers = stack_rows // height
    y = ((stack_rows - layers * height).astype(np.float32) + np.float32(0.5)) * np.float32(spacing[0])
    x = ((indices - stack_rows * width).astype(np.float32) + np.float32(0.5)) * np.float32(spacing[1])
    weights = np.tile(get_vote_weights(energy, threshold, np.int16), 2)
    maxima = np.empty((2, cell_count), np.int32)

    def vote_at_radius(level: int) -> None:
        start, row_count, column_count = grids[level].tolist()
        radius, cell_size, _, origin_y, origin_x = scales[level]
        grid_size = row_count * column_count
        cells = _find_cells(y, radius * normal_y, cell_size, origin_y, row_count)
        cells *= column_count
        cells += _find_cells(x, radius * normal_x, cell_size, origin_x, column_count)
        padding = column_count + 1
        padded_votes = np.zeros(depth * grid_size + 2 * padding, np.int16)
        votes = padded_votes[padding:-padding]
        np.add.at(votes, (layers * grid_size + cells).ravel(), weights)
        _clear_borders(votes.reshape(depth, row_count, column_count))
        smoothed = _smooth_votes(padded_votes, column_count).reshape(depth, grid_size)
        maxima[0, start : start + grid_size], maxima[1, start : start + grid_size] = _reduce_layers(smoothed)

    map_in_parallel(vote_at_radius, range(len(grids)), len(weights))
    return maxima


def _look_up_support(
    support: FloatArray, grids: IntArray, scales: FloatArray, y: FloatArray, x: FloatArray
) -> FloatArray:
    """Return the support at each position. `grids` and `scales` have a row for each."""
    starts, row_counts, column_counts = grids.T
    _, cell_sizes, _, origin_y, origin_x = scales.T
    rows = np.minimum((y / cell_sizes + origin_y).astype(np.intp), row_counts - 1)
    columns = np.minimum((x / cell_sizes + origin_x).astype(np.intp), column_counts - 1)
    values: FloatArray = support[starts + rows * column_counts + columns]
    return values


def _list_grid_maxima(support: FloatArray, grids: IntArray, min_support: float) -> IntArray:
    """Return (4, n): the cell, level, row and column of each maximum among its 8 neighbours."""
    cells = np.flatnonzero(support >= np.float32(min_support))
    levels = grids[:, 0].searchsorted(cells, "right") - 1
    starts, row_counts, column_counts = grids[levels].T
    rows, columns = np.divmod(cells - starts, column_counts)
    is_maximum = (rows > 0) & (columns > 0) & (rows < row_counts - 1) & (columns < column_counts - 1)
    neighbourhood = support.take(cells + _NEIGHBOUR_ROWS * column_counts + _NEIGHBOUR_COLUMNS, mode="clip")
    values = neighbourhood[4]
    is_maximum &= (values > neighbourhood[:4].max(axis=0)) & (values >= neighbourhood[5:].max(axis=0))
    return np.array([cells, levels, rows, columns])[:, is_maximum]


def find_peaks(
    votes: IntArray, grids: IntArray, scales: FloatArray, min_support: float, capacity: int
) -> tuple[FloatArray, IntArray]:
    """The cells of `vote_circles` whose support is at least `min_support`, and a maximum in position and radius.

    Of equal neighbours the first is the peak. Returns (capacity, 5) rows of support, layer, y, x and radius, in
    descending support and padded with zeros, and the int32 count of peaks, which may exceed `capacity`.
    """
    support = votes[0].astype(np.float32)
    for (start, row_count, column_count), factor in zip(grids.tolist(), scales[:, 2], strict=True):
        support[start : start + row_count * column_count] *= factor
    cells, levels, rows, columns = _list_grid_maxima(support, grids, min_support)
    values = support[cells]
    radii, cell_sizes, _, origin_y, origin_x = scales[levels].T
    y = (rows.astype(np.float32) + np.float32(0.5) - origin_y) * cell_sizes
    x = (columns.astype(np.float32) + np.float32(0.5) - origin_x) * cell_sizes

    smaller = np.maximum(levels - 1, 0)
    larger = np.minimum(levels + 1, len(grids) - 1)
    is_peak = (smaller == levels) | (values > _look_up_support(support, grids[smaller], scales[smaller], y, x))
    is_peak &= (larger == levels) | (values >= _look_up_support(support, grids[larger], scales[larger], y, x))
    peaks = np.stack([values, votes[1, cells], y, x, radii], axis=1, dtype=np.float32)[is_peak]
    ranked_peaks = peaks[np.argsort(-peaks[:, 0], kind="stable")[:capacity]]
    return np.pad(ranked_peaks, ((0, capacity - len(ranked_peaks)), (0, 0))), np.array(len(peaks), np.int32)


def discard_enclosed_peaks(peaks: FloatArray, max_support_fraction: float, max_radius_fraction: float) -> FloatArray:
    """(n,): the support of each row of `find_peaks`, or 0 if its centre lies in a far larger and stronger circle.

    Its support and its radius must be below those fractions of that circle's.
    """
    order = np.argsort(peaks[:, 3])  # by x, the peaks that a circle can enclose are a contiguous range
    support, _, y, x, radii = peaks[order].T.copy()
    support_limits = np.float32(max_support_fraction) * support
    radius_limits = np.float32(max_radius_fraction) * radii
    starts, stops = np.searchsorted(x, [x - radii, x + radii]).tolist()
    can_enclose = (support_limits > support.min(initial=np.inf)) & (radius_limits > radii.min(initial=np.inf))

    is_enclosed = np.zeros(len(peaks), bool)
    for index in np.flatnonzero(can_enclose).tolist():
        others = slice(starts[index], stops[index])
        is_inside = np.square(y[others] - y[index]) + np.square(x[others] - x[index]) < radii[index] * radii[index]
        is_enclosed[others] |= (
            is_inside & (support[others] < support_limits[index]) & (radii[others] < radius_limits[index])
        )
    remaining_support = peaks[:, 0].copy()
    remaining_support[order[is_enclosed]] = 0
    return remaining_support
