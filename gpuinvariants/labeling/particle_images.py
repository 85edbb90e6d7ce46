"""A particle's thumbnail, and its images through the focus."""

import math

import cv2
import numpy as np

from gpuinvariants.errors import InputError
from gpuinvariants.io.crops import Crop
from gpuinvariants.labeling.messages import FocusSeries
from gpuinvariants.labeling.open_result import OpenResult
from gpuinvariants.report.rendering import cut_views, stretch_to_uint8
from gpuinvariants.types import Array

_THUMBNAIL_SIZE = 192  # pixels
_MIN_VIEW_SIZE = 8
_MAX_FOCUS_VIEW_SIZE = 1024
_FRAME_FACTOR = 2.5  # an image's side, in multiples of the particle's longest ray
_BLACK_POINT_FACTOR = 0.7  # of the darkest value, so that a pale grain stays paler than a dark one
_PADDING_GREY = 236  # the gallery's background, in static/review.css


def _render_crop(crop: Crop, z: float, pixel_size: float, size: int) -> Array:
    """The contrast is that of the particle's own layer, so that it does not change through the focus."""
    centres = np.repeat(crop.particle.centres, 2, axis=0)
    centres[1, 0] = z
    reference, view = cut_views(crop.volume, centres, pixel_size, size)
    min_value = float(reference.min())
    picture = stretch_to_uint8(view, (min(min_value, _BLACK_POINT_FACTOR * min_value), float(reference.max())))

    # Outside the field, `cut_views` repeats the edge.
    offsets = (np.arange(size) - (size - 1) / 2) * pixel_size
    is_row_outside, is_column_outside = (
        np.abs((centres[0, axis] + offsets) / crop.volume.spacing[axis] - (length - 1) / 2) > length / 2
        for axis, length in enumerate(crop.volume.shape[1:], start=1)
    )
    picture[is_row_outside] = _PADDING_GREY
    picture[:, is_column_outside] = _PADDING_GREY
    return picture


def render_thumbnail(crop: Crop, radius: float | None) -> Array:
    """Use the scale at which a particle of `radius` fills the image. A larger one, or with None any, is fitted."""
    longest_ray = float(crop.particle.border.max())
    scale = min(longest_ray / radius, 1) if radius else 1
    size = max(2 * round(scale * _THUMBNAIL_SIZE / 2), _MIN_VIEW_SIZE)
    view = _render_crop(crop, crop.particle.centres[0, 0], _FRAME_FACTOR * longest_ray / size, size)
    padding = [((_THUMBNAIL_SIZE - size) // 2,) * 2] * 2 + [(0, 0)] * (view.ndim - 2)
    return np.pad(view, padding, constant_values=_PADDING_GREY)


def _get_crop_start_layer(result: OpenResult, particle_id: int, crop: Crop) -> int:
    z_offset = result.get_particle(particle_id).centres[0, 0] - crop.particle.centres[0, 0]
    return round(float(z_offset) / crop.volume.spacing[0])


def describe_focus_series(result: OpenResult, particle_id: int) -> FocusSeries:
    """List all layers of the source image, or the stored crop's if that is gone."""
    field_index = result.get_field_index(particle_id)
    last_layer = result.run["inputs"][field_index]["shape"][0] - 1
    extent = _FRAME_FACTOR * float(result.get_particle(particle_id).border.max())
    try:
        with result.open_field(field_index):
            return FocusSeries(first_layer=0, last_layer=last_layer, has_source=True, extent=extent)
    except InputError:
        crop = result.load_crop(particle_id)
    start_layer = _get_crop_start_layer(result, particle_id, crop)
    last_layer = min(start_layer + crop.volume.shape[0] - 1, last_layer)
    return FocusSeries(first_layer=max(start_layer, 0), last_layer=last_layer, has_source=False, extent=extent)


def render_stored_layer(result: OpenResult, particle_id: int, layer: int) -> Array:
    crop = result.load_crop(particle_id)
    z_spacing, _, x_spacing = crop.volume.spacing
    extent = _FRAME_FACTOR * float(crop.particle.border.max())
    size = min(max(round(extent / x_spacing), _THUMBNAIL_SIZE), _MAX_FOCUS_VIEW_SIZE)
    z = (layer - _get_crop_start_layer(result, particle_id, crop)) * z_spacing
    return _render_crop(crop, z, extent / size, size)


def render_source_layer(result: OpenResult, particle_id: int, layer: int) -> Array:
    """Render from the source image at about its resolution. What lies outside the field is grey."""
    field_index = result.get_field_index(particle_id)
    particle = result.get_particle(particle_id)
    spacing = np.array(result.get_spacing(field_index)[1:])
    layer_count, *shape = result.run["inputs"][field_index]["shape"]
    if layer >= layer_count:
        raise LookupError(f"no layer {layer}")
    extent = _FRAME_FACTOR * float(particle.border.max())
    corner = (particle.centres[0, 1:] - extent / 2) / spacing
    starts = np.clip(np.floor(corner), 0, np.array(shape) - 1).astype(int)
    stops = np.clip(np.ceil(corner + extent / spacing) + 1, starts + 1, shape).astype(int)
    with result.open_field(field_index) as image:
        picture = image.render_region(layer, range(starts[0], stops[0]), range(starts[1], stops[1]))

    size = min(max(math.ceil(extent / spacing.min()), _THUMBNAIL_SIZE), _MAX_FOCUS_VIEW_SIZE)
    y_step, x_step = extent / size / spacing
    top, left = corner - starts + (y_step / 2, x_step / 2)
    return np.asarray(
        cv2.warpAffine(
            picture,
            np.array([[x_step, 0, left], [0, y_step, top]]),
            (size, size),
            flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP,
            borderValue=(_PADDING_GREY,) * 3,
        )
    )
