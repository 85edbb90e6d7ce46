"""All-in-focus images for display. Unlike `all_in_focus`, they take one layer at a time, in milliseconds."""

import itertools
import math
from collections.abc import Iterable

import cv2
import numpy as np

from gpuinvariants.types import Array, FloatArray

_MAX_LAYER_COUNT = 14
_ENERGY_SIGMA = 0.7  # in cells of 4 × 4 pixels
_ENERGY_LIMITS = (1e-7, 1e6)  # keep the fourth power, times a grey value, within the normal range of float32


def select_layer_indices(layer_count: int) -> range:
    """Return the evenly spaced layers to blend."""
    stride = math.ceil(layer_count / _MAX_LAYER_COUNT)
    return range((layer_count - 1) % stride // 2, layer_count, stride)


def _halve_image(image: Array) -> Array:
    height, width = image.shape[:2]
    return np.asarray(cv2.resize(image, (max(width // 2, 1), max(height // 2, 1)), interpolation=cv2.INTER_AREA))


def _compute_weights(layer: Array, gain: float) -> FloatArray:
    """Return the fourth power of the Laplacian's local energy, for cells of 4 × 4 pixels and for each channel."""
    binned = _halve_image(layer)  # suppresses the camera's noise
    grey = cv2.cvtColor(binned, cv2.COLOR_RGB2GRAY) if binned.ndim == 3 else binned
    laplacian = cv2.Laplacian(grey.astype(np.float32), cv2.CV_32F, scale=gain)
    energy = cv2.GaussianBlur(_halve_image(np.square(laplacian, out=laplacian)), (0, 0), _ENERGY_SIGMA)
    weights: FloatArray = np.square(np.square(np.clip(energy, *_ENERGY_LIMITS)))
    return np.dstack([weights] * 3) if layer.ndim == 3 else weights


def blend_layers(layers: Iterable[Array]) -> Array:
    """Blend contiguous layers (y, x) or (y, x, RGB) by their local detail. All but uint8 becomes float32."""
    pictures = (layer if layer.dtype == np.uint8 else layer.astype(np.float32) for layer in layers)
    first_pictures = list(itertools.islice(pictures, 2))
    image = first_pictures[0]
    if len(first_pictures) == 1:
        return image
    gain = 1 / (float(np.abs(image).max()) or 1.0)
    weighted_sum = np.zeros(image.shape, np.float32)
    weight_sum: float | FloatArray = 0.0
    for picture in itertools.chain(first_pictures, pictures):
        weights = _compute_weights(picture, gain)
        weight_sum = weight_sum + weights
        weighted_picture: Array = cv2.resize(weights, image.shape[1::-1])
        weighted_picture *= picture
        weighted_sum += weighted_picture
    weighted_sum /= cv2.resize(np.asarray(weight_sum), image.shape[1::-1])
    return np.asarray(cv2.convertScaleAbs(weighted_sum)) if image.dtype == np.uint8 else weighted_sum
