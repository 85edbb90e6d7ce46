"""A downscaled image of a whole field, with the outlines of its particles."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import cv2
import numpy as np

from gpuinvariants.particles import Particles
from gpuinvariants.report.focus_stacking import blend_layers, select_layer_indices
from gpuinvariants.report.rendering import (
    compute_section_borders,
    convert_to_picture,
    encode_data_url,
    format_svg_points,
    stretch_to_uint8,
)
from gpuinvariants.sampling.rays import get_border_points
from gpuinvariants.types import Array, BoolArray, FloatArray, Mode
from gpuinvariants.volume import Volume

_MAX_SIDE_PIXELS = 1132  # the width of the report's page
_MAX_BILINEAR_REDUCTION = 1.5
_MAX_SCALE_BAR_FRACTION = 0.2  # of the image's width
_CAPTION_GAP_PIXELS = 4
_MIN_CAPTION_BASELINE = 11  # pixels; keeps the text inside the image


@dataclass(frozen=True)
class FieldOverview:
    """An image of a field, viewed along z. Outlines and captions are in its pixels."""

    url: str
    width: int
    height: int
    corner: tuple[float, float]
    """The (y, x) of the image's top left corner, in the particles' coordinates."""
    pixel_size: float
    """In the particles' unit."""
    outlines: list[str] = field(default_factory=list)
    """The points of an SVG polygon for each particle."""
    captions: list[tuple[float, float]] = field(default_factory=list)
    """The (x, y) of each particle's caption."""

    @property
    def scale_bar_length(self) -> float:
        """A round length in the particles' unit. `pixel_size` must be known."""
        max_length = _MAX_SCALE_BAR_FRACTION * self.width * self.pixel_size
        decade = 10.0 ** math.floor(math.log10(max_length))
        return next((step * decade for step in (5, 2) if step * decade <= max_length), decade)

    def contains(self, centres: FloatArray) -> BoolArray:
        """Test (n, 3) centres."""
        offsets = centres[:, 1:] - self.corner
        extent = (self.height * self.pixel_size, self.width * self.pixel_size)
        return np.asarray(((offsets >= 0) & (offsets < extent)).all(axis=1))

    def draw_outlines(self, particle_sets: Sequence[Particles]) -> Self:
        """Return the image with the outlines of these particles. The sets can differ in their ray counts."""
        outlines: list[FloatArray] = []
        for particles in particle_sets:
            offsets = particles.centres[:, 1:, None] - np.array(self.corner)[:, None]
            outlines.extend((get_border_points(compute_section_borders(particles)[:, 0]) + offsets) / self.pixel_size)
        return replace(
            self,
            outlines=[format_svg_points(outline) for outline in outlines],
            captions=[_get_caption_position(outline) for outline in outlines],
        )

    def move_by(self, y: float, x: float) -> Self:
        """Return the overview of a window whose first pixel lies at (y, x) in its field."""
        return replace(self, corner=(self.corner[0] + y, self.corner[1] + x))


def _project_volume(volume: Volume, mode: Mode) -> Array:
    """Return (y, x) or (y, x, RGB): a volume's maximum projection, or a stack all in focus."""
    if mode == "confocal":
        return convert_to_picture(volume, volume.data.max(axis=1))
    layer_indices = select_layer_indices(volume.shape[0])
    picture = blend_layers(convert_to_picture(volume, volume.data[:, index]) for index in layer_indices)
    if not volume.shading:
        return picture
    offsets, gains = (convert_to_picture(volume, volume.shading.channels[:, index]) for index in range(2))
    corrected: Array = (picture - offsets) * gains
    return corrected


def _get_caption_position(outline: FloatArray) -> tuple[float, float]:
    y, x = outline
    baseline = max(float(y.min()) - _CAPTION_GAP_PIXELS, _MIN_CAPTION_BASELINE)
    return round(float(x.mean()), 1), round(baseline, 1)


def render_field_overview(volume: Volume, particles: Particles) -> FieldOverview:
    """Render a volume's maximum projection, or a stack all in focus, so that a missed particle shows in any layer."""
    _, y_spacing, x_spacing = volume.spacing
    y_extent = volume.shape[1] * y_spacing
    x_extent = volume.shape[2] * x_spacing
    pixel_size = max(max(y_extent, x_extent) / _MAX_SIDE_PIXELS, x_spacing)
    width = max(round(x_extent / pixel_size), 1)
    height = max(round(y_extent / pixel_size), 1)

    # Bilinear interpolation is five times as fast, and skips no pixel in a slight reduction.
    is_slight = pixel_size <= _MAX_BILINEAR_REDUCTION * min(y_spacing, x_spacing)
    interpolation = cv2.INTER_LINEAR if is_slight else cv2.INTER_AREA
    canvas = cv2.resize(_project_volume(volume, particles.mode), (width, height), interpolation=interpolation)
    overview = FieldOverview(
        url=encode_data_url(stretch_to_uint8(canvas.astype(np.float32))),
        width=width,
        height=height,
        corner=(-y_spacing / 2, -x_spacing / 2),
        pixel_size=pixel_size,
    )
    return overview.draw_outlines([particles])
