"""An annotated field with a marker on each detection and missed object, and a close-up of each error."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from gpuinvariants.particles import Particles
from gpuinvariants.report.field_overview import FieldOverview, render_field_overview
from gpuinvariants.report.rendering import cut_views, encode_data_url, stretch_to_uint8
from gpuinvariants.types import Mode
from gpuinvariants.volume import Volume

type MarkerKind = Literal["correct", "missed", "false-find", "misclassified", "unscored"]

_CLOSE_UP_SIZE = 84  # pixels
_CLOSE_UP_RADII = 1.8  # a close-up's half width
_MAX_CLOSE_UPS = 12


@dataclass(frozen=True)
class Marker:
    """A circle, in the field's pixels."""

    kind: MarkerKind
    layer: int
    y: float
    x: float
    radius: float
    true_label: str | None
    label: str | None

    @property
    def is_error(self) -> bool:
        return self.kind not in ("correct", "unscored")


@dataclass(frozen=True)
class FieldErrors:
    name: str
    shape: tuple[int, int]
    overview: FieldOverview
    markers: list[Marker]
    close_ups: list[tuple[Marker, str]]
    """The first errors, each with the data URL of an image."""


def render_field_errors(name: str, volume: Volume, markers: Sequence[Marker], mode: Mode) -> FieldErrors:
    """Render a host volume with those of `markers` that lie in it."""
    volume = replace(volume, voxel_size=(1, 1, 1), in_pixels=False)
    _, height, width = volume.shape
    markers = [marker for marker in markers if -1 < marker.y < height and -1 < marker.x < width]
    centres = np.array([(marker.layer, marker.y, marker.x) for marker in markers], np.float32).reshape(-1, 3)
    particles = Particles.from_circles(centres, np.array([marker.radius for marker in markers]), mode)

    # One range for all close-ups, so that an empty background does not turn into amplified noise.
    subsample = volume.data[..., ::2, ::2]
    value_range = float(subsample.min()), float(subsample.max())
    close_ups = []
    for row in np.flatnonzero([marker.is_error for marker in markers])[:_MAX_CLOSE_UPS]:
        pixel_size = 2 * _CLOSE_UP_RADII * markers[row].radius / _CLOSE_UP_SIZE
        (view,) = cut_views(volume, centres[[row]], pixel_size, _CLOSE_UP_SIZE)
        close_ups.append((markers[row], encode_data_url(stretch_to_uint8(view, value_range))))
    return FieldErrors(name, (height, width), render_field_overview(volume, particles), markers, close_ups)
