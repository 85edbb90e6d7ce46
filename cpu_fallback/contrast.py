"""An image's contrast against its local background, at halved resolutions."""

import itertools

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gpuinvariants.types import FloatArray

_BAND_PIXELS = 2**15  # the intermediate arrays of a band stay in the cache
_OPPONENT_COLOURS = np.array([[1 / 3, 1 / 3, 1 / 3], [1, -1, 0], [0.5, 0.5, -1]], np.float32)


def warp_image(
    image: FloatArray, origin: tuple[float, float], step: tuple[float, float], shape: tuple[int, int]
) -> FloatArray:
    """Bilinear samples at `origin` + `step` × (row, column), in pixel indices (y, x). Edges are replicated."""
    matrix = np.array([[step[1], 0, origin[1]], [0, step[0], origin[0]]], float)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(image, matrix, shape[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE))


def filter_medians(planes: FloatArray, radius: int) -> FloatArray:
    """The median of 2 × `radius` + 1 pixels along x, and then along y, in (n, y, x) planes. Edges are mirrored."""
    for axis, padding in ((2, ((0, 0), (0, 0), (radius, radius))), (1, ((0, 0), (radius, radius), (0, 0)))):
        windows = sliding_window_view(np.pad(planes, padding, "symmetric"), 2 * radius + 1, axis)
        planes = np.sort(windows)[..., radius]
    return np.ascontiguousarray(planes)


def compute_contrast(
    channels: FloatArray, background: FloatArray, cell_shape: tuple[int, int], floor: FloatArray
) -> FloatArray:
    """(v - b) / (|v| + |b| + `floor`) for (1 or 3, z, y, x) `channels`, as (z, y, x, 3) opponent colours.

    These are the mean, red - green and yellow - blue; the last two are 0 for one channel. b is interpolated from
    `background`, which has a value for each cell of `cell_shape` pixels. `floor` has the shape (1,).
    """
    channel_count, depth, height, width = channels.shape
    step = (1 / cell_shape[0], 1 / cell_shape[1])
    band_height = max(_BAND_PIXELS // width, 1)
    contrast = np.zeros((depth, height, width, 3), np.float32)
    for layer, top in itertools.product(range(depth), range(0, height, band_height)):
        rows = slice(top, top + band_height)
        origin = ((top + 0.5) * step[0] - 0.5, 0.5 * step[1] - 0.5)
        planes = []
        for values, cells in zip(channels[:, layer, rows], background[:, layer], strict=True):
            levels = warp_image(cells, origin, step, values.shape)
            plane = values - levels
            np.abs(levels, out=levels)
            levels += np.abs(values)
            levels += floor
            plane /= levels
            planes.append(plane)
        if channel_count == 1:
            contrast[layer, rows, :, 0] = planes[0]
        else:
            cv2.transform(cv2.merge(planes), _OPPONENT_COLOURS, contrast[layer, rows])
    return contrast


def halve_images(images: FloatArray) -> FloatArray:
    """The means of 2 × 2 pixels in (n, y, x, 3) images. An odd last row or column is dropped."""
    height = images.shape[1] // 2
    width = images.shape[2] // 2
    halved = np.empty((len(images), height, width, 3), np.float32)
    for image, halved_image in zip(images, halved, strict=True):
        cv2.resize(image[: 2 * height, : 2 * width], (width, height), halved_image, interpolation=cv2.INTER_AREA)
    return halved
