"""The part of a field that was sampled: its counting frame, without the rectangles that were not.

Coordinates are (y, x) in the result's unit, from the centre of the first pixel, like a particle's.
"""

import itertools
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from gpuinvariants.types import BoolArray, FloatArray, Unit, VoxelSize

_POLYGON_STRIP_COUNT = 64


def create_no_rectangles() -> FloatArray:
    return np.empty((0, 4))


def split_polygon(vertices: FloatArray) -> FloatArray:
    """Approximate a polygon of (n, 2) vertices by horizontal strips, as rectangles (top, left, bottom, right)."""
    y, x = vertices.T
    next_y, next_x = np.roll(vertices, -1, axis=0).T
    strip_edges = np.linspace(y.min(), y.max(), _POLYGON_STRIP_COUNT + 1)
    rectangles = []
    for top, bottom in itertools.pairwise(strip_edges):
        middle = (top + bottom) / 2
        crosses = (y <= middle) != (next_y <= middle)
        slopes = (next_x - x)[crosses] / (next_y - y)[crosses]
        crossings = np.sort(x[crosses] + (middle - y[crosses]) * slopes)
        rectangles += [(top, left, bottom, right) for left, right in crossings.reshape(-1, 2)]
    return np.reshape(rectangles, (-1, 4))


def compute_union_area(rectangles: FloatArray) -> float:
    """Return the area that (n, 4) rectangles cover, which may overlap."""
    top, left, bottom, right = rectangles[np.argsort(rectangles[:, 1])].T
    slab_edges = np.unique([top, bottom])
    area = 0.0
    for slab_top, slab_bottom in itertools.pairwise(slab_edges):
        in_slab = (top <= slab_top) & (bottom >= slab_bottom)
        covered_until = np.maximum.accumulate(np.r_[-np.inf, right[in_slab]])
        new_lengths = covered_until[1:] - np.maximum(left[in_slab], covered_until[:-1])
        area += float(new_lengths.sum() * (slab_bottom - slab_top))
    return area


def _is_in_rectangle(points: FloatArray, rectangle: FloatArray) -> BoolArray:
    return np.asarray(((points >= rectangle[:2]) & (points < rectangle[2:])).all(axis=1))


@dataclass(frozen=True, eq=False)
class SampledArea:
    """A particle counts if its centre lies in `frame` and in none of `unsampled`."""

    frame: FloatArray
    """The counting frame (top, left, bottom, right)."""
    unsampled: FloatArray = field(default_factory=create_no_rectangles)
    """(n, 4) rectangles like `frame`. They may overlap each other and extend past the frame."""

    @classmethod
    def from_stack(cls, shape: tuple[int, int, int], voxel_size: VoxelSize, unit: Unit, margin: float) -> Self:
        """Return the whole field of a stack, without a `margin` on each side."""
        _, y_size, x_size = voxel_size
        spacing = np.array([y_size, x_size] if y_size and x_size else [1.0, 1.0])
        if unit == "px":
            spacing /= spacing[1]
        corner = -spacing / 2
        start = corner + margin
        stop = np.maximum(corner + spacing * shape[1:] - margin, start)
        return cls(np.r_[start, stop])

    def exclude_rectangles(self, rectangles: FloatArray) -> Self:
        return replace(self, unsampled=np.concatenate([self.unsampled, np.reshape(rectangles, (-1, 4))]))

    @property
    def frame_area(self) -> float:
        return float(np.prod(self.frame[2:] - self.frame[:2]))

    def compute_sampled_fraction(self) -> float:
        """Return the fraction of the counting frame that was sampled."""
        frame_area = self.frame_area
        if not len(self.unsampled) or not frame_area:
            return 1.0
        clipped = np.clip(self.unsampled, np.tile(self.frame[:2], 2), np.tile(self.frame[2:], 2))
        return max(round(1 - compute_union_area(clipped) / frame_area, 12), 0.0)

    def compute_area(self) -> float:
        """Return the sampled area, in the square of the coordinates' unit."""
        return self.frame_area * self.compute_sampled_fraction()

    def is_in_frame(self, centres: FloatArray) -> BoolArray:
        """Test (n, 2) centres."""
        return _is_in_rectangle(centres, self.frame)

    def is_unsampled(self, centres: FloatArray) -> BoolArray:
        """Test (n, 2) centres."""
        is_unsampled = np.zeros(len(centres), bool)
        for rectangle in self.unsampled:
            is_unsampled |= _is_in_rectangle(centres, rectangle)
        return is_unsampled
