"""Ring invariants at every pixel (thesis 6.7 and 7.9), and the circles that a perceptron proposes from them.

`filters` is (8 planes, 81 taps, 16 responses). Each row of the int32 `layout` is a field: its first plane, its plane
count, and its counts of complex and of real responses. A field's complex responses come first, as pairs of real and
imaginary parts. Its invariants are their magnitudes, followed by the real responses.

A layer of the perceptron is a matrix (inputs + 1, outputs), whose last row is the bias.
"""

import cv2
import numpy as np
from numpy.lib.stride_tricks import as_strided

from gpuinvariants.types import Array, FloatArray, IntArray

from .contrast import warp_image

PLANE_COUNT = 8
FILTER_RADIUS = 4
FILTER_SIZE = 2 * FILTER_RADIUS + 1

_MIN_SQUARED_GRADIENT = np.float32(1e-8)
_MAX_LOG_RADIUS_FACTOR = np.float32(0.7)
_BATCH_SIZE = 1000  # pixels; their windows stay in the cache
_CROSS = np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]], np.uint8)


def compute_fields(
    images: FloatArray, origin: tuple[float, float], step: tuple[float, float], shape: tuple[int, int]
) -> FloatArray:
    """(n, 8, *shape) planes of (n, y, x, 3) images: the colours, m, m·exp(iθ) and m·exp(2iθ).

    θ is the direction of the first colour's gradient, and m the root of its magnitude. Each pixel is the mean of
    2 × 2 samples, which lie at `origin` + `step` × (row, column) in the images' pixel indices.
    """
    height, width = shape
    fields = np.empty((len(images), PLANE_COUNT, height, width), np.float32)
    for image, planes in zip(images, fields, strict=True):
        colours = cv2.split(warp_image(image, origin, step, (2 * height, 2 * width)))
        dx: Array = cv2.Sobel(colours[0], -1, 1, 0, ksize=1, borderType=cv2.BORDER_REPLICATE)
        dy: Array = cv2.Sobel(colours[0], -1, 0, 1, ksize=1, borderType=cv2.BORDER_REPLICATE)
        magnitude = np.sqrt(np.sqrt(dx * dx + dy * dy + _MIN_SQUARED_GRADIENT))
        dx /= magnitude
        dy /= magnitude
        samples = (*colours, magnitude, dx, dy, (dx * dx - dy * dy) / magnitude, 2 * dx * dy / magnitude)
        for sample_plane, plane in zip(samples, planes, strict=True):
            cv2.resize(sample_plane, (width, height), plane, interpolation=cv2.INTER_AREA)
    return fields


def compute_invariants(windows: FloatArray, filters: FloatArray, layout: IntArray) -> FloatArray:
    """(invariants, n) from (8, 9, 9, n) windows of the fields."""
    rows = []
    for first_plane, plane_count, complex_count, real_count in layout.tolist():
        planes = slice(first_plane, first_plane + plane_count)
        field_filters = filters[planes].reshape(-1, filters.shape[2])[:, : 2 * complex_count + real_count]
        responses = field_filters.T @ windows[planes].reshape(-1, windows.shape[-1])
        squares = np.square(responses[: 2 * complex_count])
        rows += [np.sqrt(squares[::2] + squares[1::2]), responses[2 * complex_count :]]
    return np.concatenate(rows)


def apply_layer(inputs: FloatArray, layer: FloatArray, *, rectify: bool) -> FloatArray:
    outputs: FloatArray = inputs @ layer[:-1]
    outputs += layer[-1]
    return np.maximum(outputs, 0, out=outputs) if rectify else outputs


def score_pixels(
    fields: FloatArray, filters: FloatArray, layout: IntArray, first: FloatArray, second: FloatArray, last: FloatArray
) -> FloatArray:
    """(n, y - 8, x - 8, 2): the perceptron's outputs for each 9 × 9 window of (n, 8, y, x) `fields`.

    The layers `first` and `second` have 32 rectified units each.
    """
    image_count, _, height, width = fields.shape
    margin = FILTER_SIZE - 1
    outputs = np.zeros((image_count, (height - margin) * width, 2), np.float32)
    # Windows run through the flattened rows. Those that wrap around a row's end are discarded.
    window_count = outputs.shape[1] - margin
    for planes, image_outputs in zip(np.ascontiguousarray(fields), outputs, strict=True):
        shape = (PLANE_COUNT, FILTER_SIZE, FILTER_SIZE, window_count)
        windows = as_strided(planes, shape, (*planes.strides, planes.itemsize))
        for start in range(0, window_count, _BATCH_SIZE):
            invariants = compute_invariants(windows[..., start : start + _BATCH_SIZE], filters, layout).T
            hidden = apply_layer(apply_layer(invariants, first, rectify=True), second, rectify=True)
            image_outputs[start : start + len(hidden)] = apply_layer(hidden, last, rectify=False)
    return np.ascontiguousarray(outputs.reshape(image_count, -1, width, 2)[:, :, :-margin])


def decode_circles(
    scores: FloatArray, min_logit: float, origin: tuple[float, float], step: float, radius: float
) -> tuple[FloatArray, IntArray]:
    """A circle (layer, y, x, radius) for each pixel of (layers, y, x, 2) logits and log factors of `radius`.

    Pixels lie at `origin` + `step` × (row, column). Also returns an int32 flag for each, which is 1 if its logit
    exceeds `min_logit` and none of its four neighbours' is larger.
    """
    depth, height, width, _ = scores.shape
    circles = np.empty((depth, height, width, 4), np.float32)
    circles[..., 0] = np.arange(depth)[:, None, None]
    circles[..., 1] = (origin[0] + step * np.arange(height))[:, None]
    circles[..., 2] = origin[1] + step * np.arange(width)
    circles[..., 3] = np.float32(radius) * np.exp(scores[..., 1].clip(-_MAX_LOG_RADIUS_FACTOR, _MAX_LOG_RADIUS_FACTOR))
    logits = np.ascontiguousarray(scores[..., 0])
    maxima = np.array([cv2.dilate(layer, _CROSS) for layer in logits])
    is_peak = (logits >= maxima) & (logits > np.float32(min_logit))
    return circles.reshape(-1, 4), is_peak.ravel().astype(np.int32)


def compact_indices(flags: IntArray) -> tuple[IntArray, IntArray]:
    """The int32 indices of the non-zero `flags`, ascending and padded with zeros, and their int32 count."""
    flagged_indices = np.flatnonzero(flags)
    indices = np.zeros(len(flags), np.int32)
    indices[: len(flagged_indices)] = flagged_indices
    return indices, np.array(len(flagged_indices), np.int32)
