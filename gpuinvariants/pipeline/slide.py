"""The geometry of a Hirst slide: where its fields lie, where they overlap, and which time they show.

Slide coordinates are (y, x) in mm. Rectangles are (top, left, bottom, right), as in `SampledArea`.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, Self

import numpy as np

from gpuinvariants.aerobiology.hirst import compute_tape_length_mm
from gpuinvariants.io.schemas import RunHirst, RunPlacement, RunSample
from gpuinvariants.pipeline.sampled_area import SampledArea
from gpuinvariants.types import BoolArray, FloatArray

_UNBOUNDED_MM = 1e6  # finite, because rectangles are stored as JSON
_MAX_MATCH_DISTANCE_MM = 0.005  # between the centres of one particle in two fields: a stage's repeatability
_MIRROR_SIGNS = tuple(itertools.product((1, -1), repeat=2))


@dataclass(frozen=True, eq=False)
class Placement:
    """A point (y, x) of a field lies at `offset_mm + scale * (y, x)` on the slide."""

    offset_mm: FloatArray
    scale: FloatArray

    @classmethod
    def from_record(cls, record: RunPlacement) -> Self:
        return cls(np.array(record["offset_mm"]), np.array(record["scale"]))

    def build_record(self) -> RunPlacement:
        return RunPlacement(offset_mm=tuple(self.offset_mm.tolist()), scale=tuple(self.scale.tolist()))

    def map_points_to_slide(self, points: FloatArray) -> FloatArray:
        return self.offset_mm + self.scale * points

    def map_rectangle_to_slide(self, rectangle: FloatArray) -> FloatArray:
        return np.sort(self.map_points_to_slide(rectangle.reshape(2, 2)), axis=0).ravel()

    def map_rectangles_to_field(self, rectangles: FloatArray) -> FloatArray:
        corners = (rectangles.reshape(-1, 2, 2) - self.offset_mm) / self.scale
        return np.sort(corners, axis=1).reshape(-1, 4)

    def mirror_axes(self, signs: tuple[int, ...], frame: FloatArray) -> Self:
        """Reverse the axes whose sign is -1. The field's `frame` stays where it is on the slide."""
        centre = (frame[:2] + frame[2:]) / 2
        scale = self.scale * signs
        return type(self)(self.map_points_to_slide(centre) - scale * centre, scale)


class PlacedField(NamedTuple):
    placement: Placement
    sampled_area: SampledArea
    centres: FloatArray
    """(n, 2): the particles, in the field's coordinates."""


def _count_matching_particles(fields: Sequence[PlacedField], placements: Sequence[Placement]) -> int:
    """Count the pairs of particles from different fields that lie at one point of the slide."""
    from scipy.spatial import KDTree

    points = [placement.map_points_to_slide(field.centres) for field, placement in zip(fields, placements, strict=True)]
    field_indices = np.repeat(np.arange(len(fields)), [len(field.centres) for field in fields])
    pairs = KDTree(np.concatenate(points)).query_pairs(_MAX_MATCH_DISTANCE_MM, output_type="ndarray")
    return int(np.count_nonzero(field_indices[pairs[:, 0]] != field_indices[pairs[:, 1]]))


def orient_fields(fields: Sequence[PlacedField]) -> list[Placement]:
    """Return the placements, mirrored if that makes more particles of overlapping fields coincide.

    Files do not record whether the stage's axes run with or against the image's, and microscopes differ in it.
    """
    candidates = [
        [field.placement.mirror_axes(signs, field.sampled_area.frame) for field in fields] for signs in _MIRROR_SIGNS
    ]
    return max(candidates, key=lambda placements: _count_matching_particles(fields, placements))


def compute_intersection_mask(rectangles: FloatArray, rectangle: FloatArray) -> BoolArray:
    return np.asarray(((rectangles[:, :2] < rectangle[2:]) & (rectangles[:, 2:] > rectangle[:2])).all(axis=1))


def find_intersecting_rectangles(rectangles: FloatArray, rectangle: FloatArray) -> FloatArray:
    return rectangles[compute_intersection_mask(rectangles, rectangle)]


def exclude_overlaps(fields: Sequence[PlacedField]) -> list[SampledArea]:
    """Give each point of the slide to the first field whose counting frame holds it."""
    frames = np.array([field.placement.map_rectangle_to_slide(field.sampled_area.frame) for field in fields])
    sampled_areas = []
    for index, field in enumerate(fields):
        earlier_frames = find_intersecting_rectangles(frames[:index], frames[index])
        rectangles = field.placement.map_rectangles_to_field(earlier_frames)
        sampled_areas.append(field.sampled_area.exclude_rectangles(rectangles))
    return sampled_areas


def restrict_to_region(sampled_area: SampledArea, placement: Placement, region: FloatArray) -> SampledArea:
    """Exclude what lies outside the rectangle `region` of the slide."""
    top, left, bottom, right = region
    far = 2 * _UNBOUNDED_MM
    outside = np.array(
        [(-far, -far, top, far), (bottom, -far, far, far), (-far, -far, far, left), (-far, right, far, far)]
    )
    rectangles = find_intersecting_rectangles(placement.map_rectangles_to_field(outside), sampled_area.frame)
    return sampled_area.exclude_rectangles(rectangles)


@dataclass(frozen=True)
class Deposit:
    """What a Hirst trap laid on its tape from `start` to `end`, which are in UTC."""

    hirst: RunHirst
    start: datetime
    end: datetime

    @classmethod
    def from_sample(cls, sample: RunSample) -> Self | None:
        """Return None unless the sample is a Hirst slide with both of its times."""
        if "hirst" not in sample or not sample["start"] or not sample["end"]:
            return None
        return cls(sample["hirst"], datetime.fromisoformat(sample["start"]), datetime.fromisoformat(sample["end"]))

    @property
    def length_mm(self) -> float:
        return compute_tape_length_mm(self.end - self.start, self.hirst["drum_mm_per_hour"])

    @property
    def area_mm2(self) -> float:
        return self.length_mm * self.hirst["deposit_width_mm"]

    @property
    def time_axis_index(self) -> int | None:
        """0 if time runs along y, 1 if along x, and None if the sample sheet does not say."""
        time_axis = self.hirst["time_axis"]
        return None if time_axis is None else "yx".index(time_axis[1])

    def compute_region(self, start: datetime, end: datetime) -> FloatArray:
        """Return the rectangle of the slide that was laid from `start` to `end`. What is not known is unbounded."""
        corners = np.array([[-_UNBOUNDED_MM] * 2, [_UNBOUNDED_MM] * 2])
        axis = self.time_axis_index
        origin = self.hirst["start_position_mm"]
        if axis is None or origin is None:
            return corners.ravel()
        direction = 1 if self.hirst["time_axis"] in ("+x", "+y") else -1
        distances = [compute_tape_length_mm(time - self.start, self.hirst["drum_mm_per_hour"]) for time in (start, end)]
        corners[:, axis] = sorted(origin + direction * distance for distance in distances)
        if (centre := self.hirst["centre_position_mm"]) is not None:
            half_width = self.hirst["deposit_width_mm"] / 2
            corners[:, 1 - axis] = centre - half_width, centre + half_width
        return corners.ravel()
