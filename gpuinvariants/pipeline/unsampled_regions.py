"""Find the parts of a bright-field image that hold no sample: a scan's blank background, shadows and air bubbles.

Everything works on a coarse grid of one layer. A region must be much wider than any particle, so that no clump of
grains is taken for one, and it includes whatever lies within it.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from gpuinvariants.types import Array, BoolArray, FloatArray

_MIN_WIDTH_RADII = 4
"""The width of the narrowest region, in maximum particle radii."""
_MIN_WIDTH_CELLS = 7
_EDGE_CELLS = 3
_MIN_BLANK_STEP = 0.02
"""Between a blank background and the sample beside it, as a fraction of the clear level. Saturation has no step."""
_MAX_SAMPLE_SPREAD = 0.25
"""The interquartile range of the sample beside a blank background, as a fraction of its median."""
_SHADOW_LEVEL = 0.5
_MIN_SHADOW_STEP = 0.25
_RIM_LEVEL = 0.7

_MIN_BUBBLE_RADII = 2.5
_MIN_ARC_DEGREES = 25
_MIN_RIM_COVERAGE = 0.85
_RIM_TOLERANCE = 0.02
"""Of the bubble's radius, or of the grid's side if that is smaller."""
_RIM_TOLERANCE_CELLS = 1.5
_RIM_FIT_STEPS = 3
_CELLS_PER_RIM_SECTOR = 4
_MIN_CONVEXITY = 0.95


class UnsampledRegions(NamedTuple):
    mask: BoolArray
    """On the grid."""
    blank_level: float | None
    """The grey level of the blank background, if there is one."""


def _erode(mask: BoolArray, size: int) -> BoolArray:
    return cv2.erode(mask.view(np.uint8), np.ones((size, size), np.uint8)).view(bool)


def _dilate(mask: BoolArray, size: int) -> BoolArray:
    """Dilate by a square of `size` cells, which must be odd."""
    return cv2.dilate(mask.view(np.uint8), np.ones((size, size), np.uint8)).view(bool)


def _select_wide_parts(mask: BoolArray, width: int) -> BoolArray:
    """Return the union of the squares of side `width` that lie within `mask` and within the grid."""
    kernel = np.ones((width, width), np.uint8)
    centres = cv2.erode(mask.view(np.uint8), kernel, borderType=cv2.BORDER_CONSTANT, borderValue=(0,)).view(bool)
    return _dilate(centres, width) if centres.any() else centres


def _get_outer_edge(mask: BoolArray) -> BoolArray:
    return _dilate(mask, 2 * _EDGE_CELLS + 1) & ~mask


def _find_blank_background(grid: FloatArray, width: int, clear_level: float) -> UnsampledRegions | None:
    """Find a constant area that borders, with a step, on an evenly lit sample."""
    is_constant = _erode((grid[:-1, :-1] == grid[1:, :-1]) & (grid[:-1, :-1] == grid[:-1, 1:]), _MIN_WIDTH_CELLS)
    if not is_constant.any():
        return None
    levels, cell_counts = np.unique(grid[:-1, :-1][is_constant], return_counts=True)
    level = float(levels[cell_counts.argmax()])
    blank = ~_select_wide_parts(~_select_wide_parts(grid == level, _MIN_WIDTH_CELLS), width)
    if blank.all() or not blank.any() or np.mean(grid[blank] == level) < 1 - _MAX_SAMPLE_SPREAD:
        return None
    lower_quartile, median, upper_quartile = np.quantile(grid[_get_outer_edge(blank)], [0.25, 0.5, 0.75])
    is_even = upper_quartile - lower_quartile <= _MAX_SAMPLE_SPREAD * median
    has_step = (
        min(abs(level - quartile) for quartile in (lower_quartile, upper_quartile)) > _MIN_BLANK_STEP * clear_level
    )
    is_mostly_varying = np.mean(grid[~blank] == level) < _MAX_SAMPLE_SPREAD
    is_apart = not lower_quartile <= level <= upper_quartile
    return UnsampledRegions(blank, level) if is_even and has_step and is_apart and is_mostly_varying else None


def _find_shadows(grid: FloatArray, width: int, clear_level: float) -> BoolArray:
    """Find wide dark areas with a sharp edge, which uneven illumination lacks."""
    shadows = _select_wide_parts(grid < _SHADOW_LEVEL * clear_level, width)
    if shadows.any() and not shadows.all():
        step = np.median(grid[_get_outer_edge(shadows)]) - np.median(grid[_get_outer_edge(~shadows)])
        if step > _MIN_SHADOW_STEP * clear_level:
            return shadows
    return np.zeros_like(shadows)


def _fit_circle(points: FloatArray) -> tuple[FloatArray, float]:
    """Return the centre and radius of the algebraic least-squares circle through (n, 2) points."""
    solution, *_ = np.linalg.lstsq(np.c_[2 * points, np.ones(len(points))], np.square(points).sum(axis=1))
    centre = solution[:2]
    return centre, math.sqrt(max(solution[2] + centre @ centre, 0))


def _is_inside(points: FloatArray, shape: tuple[int, ...]) -> BoolArray:
    """Test whether (n, 2) points lie within the grid, and not on its outermost cells."""
    return np.asarray(((points >= 1) & (points <= np.array(shape) - 2)).all(axis=1))


def _select_outermost_points(points: FloatArray, centre: FloatArray, radius: float) -> tuple[FloatArray, int]:
    """Return the point farthest from `centre` in each sector that has one, and the number of sectors."""
    sector_count = math.ceil(2 * math.pi * radius / _CELLS_PER_RIM_SECTOR)
    y, x = (points - centre).T
    sectors = (np.arctan2(y, x) / (2 * math.pi) * sector_count // 1).astype(int)
    order = np.argsort(-np.hypot(y, x))
    _, first_indices = np.unique(sectors[order], return_index=True)
    return points[order[first_indices]], sector_count


def _find_round_bubble(contour: FloatArray, shape: tuple[int, ...], min_radius: float) -> BoolArray | None:
    """Return the disc whose whole visible rim is the outer side of `contour` (n, 2), or None."""
    points = contour[_is_inside(contour, shape)]
    max_radius = math.hypot(*shape) / math.radians(_MIN_ARC_DEGREES)
    for _ in range(_RIM_FIT_STEPS):
        if len(points) < _MIN_WIDTH_CELLS:
            return None
        centre, radius = _fit_circle(points)
        if not min_radius <= radius <= max_radius:
            return None
        outermost_points, sector_count = _select_outermost_points(contour, centre, radius)
        outermost_points = outermost_points[_is_inside(outermost_points, shape)]
        errors = np.abs(np.hypot(*(outermost_points - centre).T) - radius)
        # Particles that touch the rim are outliers.
        points = outermost_points[errors <= np.quantile(errors, _MIN_RIM_COVERAGE)] if len(errors) else contour[:0]

    angles = np.linspace(0, 2 * math.pi, sector_count, endpoint=False)
    visible_count = np.count_nonzero(_is_inside(centre + radius * np.c_[np.sin(angles), np.cos(angles)], shape))
    rim_count = np.count_nonzero(errors <= _RIM_TOLERANCE_CELLS + _RIM_TOLERANCE * min(radius, *shape))
    is_long = rim_count * _CELLS_PER_RIM_SECTOR >= 2 * min_radius and 360 * rim_count >= _MIN_ARC_DEGREES * sector_count
    if not is_long or rim_count < _MIN_RIM_COVERAGE * visible_count:
        return None
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    return np.asarray(np.hypot(rows - centre[0], columns - centre[1]) <= radius)


def _is_closed_bubble(contour: Array, min_radius: float) -> bool:
    """Test whether an OpenCV contour is wide and convex, like a bubble that the cover glass has flattened."""
    area = cv2.contourArea(contour)
    _, sides, _ = cv2.minAreaRect(contour)
    return min(sides) >= 2 * min_radius and area >= _MIN_CONVEXITY * cv2.contourArea(cv2.convexHull(contour))


def _find_bubbles(is_dark: BoolArray, min_radius: float) -> BoolArray:
    """Find the areas within a dark rim, which is either closed or a circular arc between the grid's edges."""
    bubbles = np.zeros(is_dark.shape, bool)
    contours, _ = cv2.findContours(is_dark.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    for contour in contours:
        if len(contour) < 4 * min_radius:
            continue
        points = contour[:, 0, ::-1].astype(float)
        if _is_inside(points, is_dark.shape).all() and _is_closed_bubble(contour, min_radius):
            cv2.drawContours(bubbles.view(np.uint8), [contour], 0, (1,), cv2.FILLED)
        elif (disc := _find_round_bubble(points, is_dark.shape, min_radius)) is not None:
            bubbles |= disc
    return bubbles


def find_unsampled_regions(grid: FloatArray, max_radius: float, clear_level: float) -> UnsampledRegions:
    """Search the grey levels `grid` (y, x). `max_radius` is that of a particle, in cells."""
    width = max(math.ceil(_MIN_WIDTH_RADII * max_radius), _MIN_WIDTH_CELLS) | 1
    if min(grid.shape) <= width:
        return UnsampledRegions(np.zeros(grid.shape, bool), None)
    mask, blank_level = _find_blank_background(grid, width, clear_level) or (np.zeros(grid.shape, bool), None)
    if blank_level is not None:
        clear_level = float(np.median(grid[~mask]))
        mask = _dilate(mask, 2 * round(max_radius) + 1)  # it cuts particles, like the field's edge
    is_dark = (grid < _RIM_LEVEL * clear_level) & ~mask
    # In dark field, the background itself is a wide dark area.
    is_bright_field = np.count_nonzero(grid > _RIM_LEVEL * clear_level) > _MAX_SAMPLE_SPREAD * np.count_nonzero(~mask)
    if clear_level > 0 and is_bright_field and is_dark.any():
        min_bubble_radius = max(_MIN_BUBBLE_RADII * max_radius, _MIN_WIDTH_CELLS)
        mask = mask | _find_shadows(grid, width, clear_level) | _find_bubbles(is_dark, min_bubble_radius)
    return UnsampledRegions(mask, blank_level)


def convert_mask_to_rectangles(mask: BoolArray) -> FloatArray:
    """Return (n, 4): the (top, left, bottom, right) of rectangles that cover `mask`, in cell edges."""
    band_starts = np.flatnonzero(np.r_[True, (mask[1:] != mask[:-1]).any(axis=1)])
    band_stops = np.r_[band_starts[1:], len(mask)]
    bands, columns = np.nonzero(np.diff(mask[band_starts], axis=1, prepend=False, append=False))
    bands = bands[::2]
    return np.column_stack([band_starts[bands], columns[::2], band_stops[bands], columns[1::2]]).astype(float)
