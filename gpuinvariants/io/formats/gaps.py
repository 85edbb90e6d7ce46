"""The parts of a mosaic that no tile covers."""

import itertools

import numpy as np

from gpuinvariants.types import BoolArray, IntArray


def find_uncovered_rectangles(tiles: IntArray, height: int, width: int) -> IntArray:
    """Return the complement of `tiles` in a plane. Both are rows (top, left, bottom, right); tiles may overlap."""
    tiles = np.clip(tiles, 0, (height, width, height, width))
    tops, lefts, bottoms, rights = tiles[np.argsort(tiles[:, 1])].T
    gaps: list[list[int]] = []
    previous_band: dict[tuple[int, int], list[int]] = {}
    # Between two consecutive edges, every row crosses the same tiles.
    for top, bottom in itertools.pairwise(np.unique(np.concatenate([tops, bottoms, [0, height]])).tolist()):
        is_crossed = (tops <= top) & (bottoms >= bottom)
        starts = np.append(0, np.maximum.accumulate(rights[is_crossed]))
        stops = np.append(lefts[is_crossed], width)
        is_uncovered = starts < stops
        band = {}
        for left, right in zip(starts[is_uncovered].tolist(), stops[is_uncovered].tolist(), strict=True):
            gap = previous_band.get((left, right))
            if gap is None:
                gap = [top, left, bottom, right]
                gaps.append(gap)
            gap[2] = bottom
            band[left, right] = gap
        previous_band = band
    return np.array(gaps, np.int64).reshape(-1, 4)


def crop_rectangles(rectangles: IntArray, rows: range, columns: range) -> IntArray:
    """Return the parts of `rectangles` that are in a window, in the window's coordinates."""
    origin = (rows.start, columns.start)
    size = (len(rows), len(columns))
    cropped: IntArray = np.clip(rectangles - (*origin, *origin), 0, (*size, *size))
    return cropped[(cropped[:, 2:] > cropped[:, :2]).all(axis=1)]


def compute_areas(rectangles: IntArray) -> IntArray:
    return np.asarray((rectangles[:, 2:] - rectangles[:, :2]).prod(axis=1))


def draw_rectangles(rectangles: IntArray, shape: tuple[int, ...]) -> BoolArray:
    mask = np.zeros(shape, bool)
    for top, left, bottom, right in rectangles.tolist():
        mask[top:bottom, left:right] = True
    return mask
