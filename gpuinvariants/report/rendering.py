"""What thumbnails and field overviews share: square views of particles, JPEG encoding, and SVG outlines."""

import base64

import cv2
import numpy as np

from gpuinvariants.particles import Particles
from gpuinvariants.sampling.patches import cut_patches
from gpuinvariants.sampling.rays import get_border_points
from gpuinvariants.sphere import real_harmonics
from gpuinvariants.types import Array, FloatArray
from gpuinvariants.volume import Volume

_JPEG_QUALITY = 85
# Contrast is stretched onto the grey values from 5 to 240.
_BLACK_LEVEL = 5
_GREY_RANGE = 235

_SVG_POINT_COUNT = 32  # an outline is subsampled to at least this many points
_SECTION_RAY_COUNT = 64
_MAX_SECTION_BANDS = 9


def convert_to_picture(volume: Volume, channels: Array) -> Array:
    """Return the `channels` (channel, y, x) that `volume` shows, as a contiguous (y, x) or (y, x, RGB)."""
    if volume.is_colour:
        return np.dstack(list(channels))
    return np.ascontiguousarray(channels[volume.channel or 0])


def stretch_to_uint8(image: Array, value_range: tuple[float, float] | None = None) -> Array:
    """Map `value_range` onto 8 bits. It defaults to the range of every second row and column of `image`."""
    subsample = image[::2, ::2]
    min_value, max_value = value_range or (float(subsample.min()), float(subsample.max()))
    gain = _GREY_RANGE / ((max_value - min_value) or 1)
    stretched: Array = np.clip((image - min_value) * gain + _BLACK_LEVEL, 0, 255).astype(np.uint8)
    return stretched


def encode_jpeg(image: Array) -> bytes:
    """Encode a uint8 image of shape (y, x) or (y, x, RGB)."""
    opencv_image = image[..., ::-1] if image.ndim == 3 else image  # OpenCV expects BGR
    _, buffer = cv2.imencode(".jpg", opencv_image, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
    return buffer.tobytes()


def encode_data_url(image: Array) -> str:
    """Return the `encode_jpeg` of an image as a data URL."""
    return "data:image/jpeg;base64," + base64.b64encode(encode_jpeg(image)).decode()


def format_svg_points(points: FloatArray) -> str:
    """Return the `points` attribute of a polygon, for (y, x) coordinates of shape (2, point count)."""
    stride = max(points.shape[1] // _SVG_POINT_COUNT, 1)
    return " ".join(f"{x:.1f},{y:.1f}" for y, x in points[:, ::stride].T.tolist())


def cut_views(volume: Volume, centres: FloatArray, pixel_size: float, size: int) -> FloatArray:
    """Return (n, size, size) or (n, size, size, RGB): a square around each centre, within its layer."""
    pixel_sizes = np.full(len(centres), pixel_size, np.float32)
    if volume.is_colour:
        return np.stack([cut_patches(volume, centres, pixel_sizes, size, channel) for channel in range(3)], axis=3)
    return cut_patches(volume, centres, pixel_sizes, size)


def compute_section_borders(particles: Particles) -> FloatArray:
    """Return (n, section, rays): each outline, or each surface's sections normal to z, y and x."""
    if particles.mode != "confocal":
        return particles.border[:, None]
    rows, columns = get_border_points(np.ones((1, _SECTION_RAY_COUNT), np.float32))[0]
    zeros = 0 * rows
    directions = np.hstack([[zeros, rows, columns], [rows, zeros, columns], [rows, columns, zeros]]).T
    band_count = min(particles.sphere.bands, _MAX_SECTION_BANDS)
    coefficients = particles.sphere.coefficients(np.log(particles.border), band_count)
    borders: FloatArray = np.exp(coefficients.T @ real_harmonics(directions, band_count))
    return borders.reshape(-1, 3, _SECTION_RAY_COUNT)
