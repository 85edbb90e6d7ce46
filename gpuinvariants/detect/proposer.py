"""The learned detector's first stage: ring invariants at every pixel, and a perceptron that proposes circles."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuinvariants.backend import DeviceCacheMixin, get_backend
from gpuinvariants.detect.pyramid import ContrastPyramid
from gpuinvariants.types import Array, FloatArray, IntArray

LEVEL_RADIUS_PX = 2.5
"""A level's radius, in the pixels of its grid."""
FILTER_RADIUS = 4

_MIN_LOGIT = -3.9  # a probability of 0.02
_MIN_SAMPLE_STEP_PX = 0.75
_RESPONSE_COUNT = 16
_MAGNITUDE_RING_RADII = (1.3, 2.6)
_MAGNITUDE_RING_WIDTH = 1.3


class _Field(NamedTuple):
    first_plane: int
    order: int
    """A rotation by a multiplies the field by exp(i × order × a). A field of non-zero order has two planes."""
    magnitude_orders: tuple[int, ...]
    """The angular orders of the rings whose response is complex, so that only its magnitude is invariant."""

    @property
    def plane_count(self) -> int:
        return 2 if self.order else 1

    @property
    def real_ring_radii(self) -> range:
        return range(1 if self.order else 0, FILTER_RADIUS + 1)


# Grey, two colour differences, m, m·exp(iθ) and m·exp(2iθ).
_FIELDS = (
    _Field(0, 0, (1, 2)),
    _Field(1, 0, ()),
    _Field(2, 0, ()),
    _Field(3, 0, (1, 2)),
    _Field(4, 1, ()),
    _Field(6, 2, (0, 1, 3)),
)


def _build_ring(radius: float, width: float, order: int) -> Array:
    """Return the flat complex taps of a triangular ring times exp(-i × order × φ)."""
    y, x = np.indices((2 * FILTER_RADIUS + 1,) * 2).reshape(2, -1) - FILTER_RADIUS
    distances = np.hypot(y, x)
    weights = np.maximum(1 - np.abs(distances - radius) / width, 0) * ((distances > 0) | (order == 0))
    taps: Array = weights / weights.sum() * np.exp(-1j * order * np.arctan2(y, x))
    return taps


def build_ring_filters() -> FloatArray:
    """Return the `filters` of `score_pixels`."""
    planes = []
    for field in _FIELDS:
        complex_rings = [
            _build_ring(radius, _MAGNITUDE_RING_WIDTH, order)
            for order in field.magnitude_orders
            for radius in _MAGNITUDE_RING_RADII
        ]
        # A response is the real part of its taps times the field, so a factor of -i selects the imaginary part.
        rings = [factor * ring for ring in complex_rings for factor in (1, -1j)]
        rings += [_build_ring(radius, 1, field.order) for radius in field.real_ring_radii]
        taps = np.pad(np.transpose(rings), ((0, 0), (0, _RESPONSE_COUNT - len(rings))))
        planes += [taps.real, -taps.imag][: field.plane_count]
    return np.array(planes, np.float32)


def build_field_layout() -> IntArray:
    """Return the `layout` of `score_pixels`."""
    rows = [
        (
            field.first_plane,
            field.plane_count,
            len(field.magnitude_orders) * len(_MAGNITUDE_RING_RADII),
            len(field.real_ring_radii),
        )
        for field in _FIELDS
    ]
    return np.array(rows, np.int32)


class LevelFields(NamedTuple):
    """The planes of one level, on a grid with a halo of `FILTER_RADIUS` pixels."""

    planes: FloatArray
    """(layers, 8, y, x)."""
    level: float
    origin: tuple[float, float]
    """The position (y, x) of the first pixel inside the halo."""

    @property
    def step(self) -> float:
        return self.level / LEVEL_RADIUS_PX


def compute_level_fields(
    pyramid: ContrastPyramid, level: float, tile_origin: tuple[float, float] = (0, 0)
) -> LevelFields:
    """Sample a level's planes. Its grid is anchored to the corner of the field, in which the tile has `tile_origin`."""
    step = level / LEVEL_RADIUS_PX
    octave = int(math.log2(max(step / 2 / max(pyramid.pixel_size) / _MIN_SAMPLE_STEP_PX, 1)))
    octave = min(octave, len(pyramid.octaves) - 1)
    pixel_size = np.array(pyramid.pixel_size) * 2**octave
    corner = -(np.array(tile_origin, float) % step)
    height, width = (np.ceil((pyramid.extent - corner) / step).astype(int) + 2 * FILTER_RADIUS).tolist()
    first_sample = (corner + step * (0.25 - FILTER_RADIUS)) / pixel_size - 0.5
    images = pyramid.octaves[octave]
    planes = get_backend(images).ops.compute_fields(
        images, tuple(first_sample.tolist()), tuple((step / 2 / pixel_size).tolist()), (height, width)
    )
    return LevelFields(planes, level, tuple((corner + step / 2).tolist()))


@dataclass(frozen=True, eq=False)
class Proposer(DeviceCacheMixin):
    """A perceptron that all levels share. Each layer is a matrix whose last row is the bias.

    Its inputs are the invariants and the level's log radius. Its outputs are a logit and log(radius / level).
    """

    first_layer: FloatArray
    second_layer: FloatArray
    output_layer: FloatArray

    def score_fields(self, fields: LevelFields) -> FloatArray:
        """Return the (layers, y, x, 2) outputs inside the halo."""
        backend = get_backend(fields.planes)

        def transfer_layers() -> list[FloatArray]:
            bias = self.first_layer[-1] + np.float32(math.log(fields.level)) * self.first_layer[-2]
            layers = (np.vstack([self.first_layer[:-2], bias]), self.second_layer, self.output_layer)
            return [backend.transfer_array_blocking(layer) for layer in layers]

        layers = self.get_cached((backend, fields.level), transfer_layers)
        filters = backend.get_constant(build_ring_filters)
        return backend.ops.score_pixels(fields.planes, filters, backend.get_constant(build_field_layout), *layers)

    def propose_circles(
        self, pyramid: ContrastPyramid, levels: Sequence[float], tile_origin: tuple[float, float] = (0, 0)
    ) -> tuple[FloatArray, IntArray, IntArray]:
        """Return a circle for each pixel of each level, the padded indices of the proposals, and their count."""
        backend = get_backend(pyramid.octaves[0])
        level_circles = []
        level_flags = []
        for level in levels:
            fields = compute_level_fields(pyramid, level, tile_origin)
            scores = self.score_fields(fields)
            circles, flags = backend.ops.decode_circles(scores, _MIN_LOGIT, fields.origin, fields.step, level)
            level_circles.append(circles)
            level_flags.append(flags)
        indices, count = backend.ops.compact_indices(backend.xp.concatenate(level_flags))
        return backend.xp.concatenate(level_circles), indices, count
