"""Small images of one particle, for reports."""

from dataclasses import dataclass

import cv2
import numpy as np

from gpuinvariants.correct.sectioning import blend_sharpest_layers
from gpuinvariants.particles import Particles
from gpuinvariants.report.rendering import (
    compute_section_borders,
    cut_views,
    encode_data_url,
    format_svg_points,
    stretch_to_uint8,
)
from gpuinvariants.sampling.cubes import cut_cubes
from gpuinvariants.sampling.rays import get_border_points
from gpuinvariants.types import FloatArray
from gpuinvariants.volume import Volume

_VIEW_SIZE = 112  # pixels
_FRAME_FACTOR = 1.25  # a view's half width, in multiples of the particle's longest ray
_BLENDED_LAYER_OFFSETS = np.array([-0.7, -0.35, 0, 0.35, 0.7], np.float32)  # in particle radii
_Z_DIRECTION = np.array([1, 0, 0], np.float32)


@dataclass(frozen=True)
class Thumbnail:
    """Square views side by side: the sharpest layer and an all-in-focus image, or three orthogonal sections."""

    url: str
    width: int
    height: int
    outlines: list[str]
    """The points of SVG polygons, in pixels."""


def _get_pixel_size(particle: Particles) -> float:
    return 2 * _FRAME_FACTOR * float(particle.border.max()) / _VIEW_SIZE


def _cut_orthogonal_sections(volume: Volume, particle: Particles, pixel_size: float) -> list[FloatArray]:
    """Return the sections normal to z, y and x, from a cube at half the resolution of a view."""
    has_single_channel = len(volume.data) == 1 or volume.channel is not None
    channels = [volume.channel] if has_single_channel else range(len(volume.data))
    cube_size = _VIEW_SIZE // 2 + 1
    cube_voxel_size = np.array([2 * pixel_size], np.float32)
    cubes = [cut_cubes(volume, particle.centres, cube_voxel_size, cube_size, channel)[0] for channel in channels]
    cube = sum(cubes[1:], start=cubes[0])
    sections = [cube.take(cube_size // 2, axis) for axis in range(3)]
    return [np.asarray(cv2.resize(section, (_VIEW_SIZE, _VIEW_SIZE))) for section in sections]


def _render_all_in_focus(volume: Volume, particle: Particles, pixel_size: float) -> FloatArray:
    centres = particle.centres + np.outer(_BLENDED_LAYER_OFFSETS * particle.radius, _Z_DIRECTION)
    layers = cut_views(volume, centres, pixel_size, _VIEW_SIZE)
    channel_layers = np.moveaxis(layers, 3, 0) if volume.is_colour else layers[None]
    channels = blend_sharpest_layers(channel_layers)
    return np.moveaxis(channels, 0, 2) if volume.is_colour else channels[0]


def render_thumbnail(volume: Volume, particle: Particles) -> Thumbnail:
    pixel_size = _get_pixel_size(particle)
    if particle.mode == "confocal":
        views = _cut_orthogonal_sections(volume, particle, pixel_size)
    else:
        views = list(cut_views(volume, particle.centres, pixel_size, _VIEW_SIZE))
        if not volume.is_planar:
            views.append(_render_all_in_focus(volume, particle, pixel_size))

    outlines = []
    for view_index, points in enumerate(get_border_points(compute_section_borders(particle)[0])):
        view_centre = np.array([[0.5], [0.5 + view_index]]) * _VIEW_SIZE
        outlines.append(format_svg_points(points / pixel_size + view_centre))
    url = encode_data_url(stretch_to_uint8(np.hstack(views)))
    return Thumbnail(url, width=_VIEW_SIZE * len(views), height=_VIEW_SIZE, outlines=outlines)
