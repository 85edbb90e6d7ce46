"""Polar samples around circles, and a learned kernel's Haar integral over their rotations.

The kernel is three circular convolutions along the angle. Each layer is a matrix (inputs + 1, outputs), whose last row
is the bias.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import as_strided

from gpuinvariants.types import FloatArray

from .proposals import apply_layer

ANGLE_COUNT = 48
SAMPLE_WIDTH = 48
"""Values for each angle: 16 rings of 3 colours."""
HEAD_WIDTH = 64


class Convolution(NamedTuple):
    window: int
    stride: int
    width: int


CONVOLUTIONS = (Convolution(4, 2, 48), Convolution(3, 2, 64), Convolution(3, 1, 64))

_BATCH_SIZE = 128  # circles; their activations stay in the cache


def _build_harmonics() -> FloatArray:
    """Return (3, positions): the weights of the mean, sine and cosine at the last layer's receptive fields."""
    offset = 0.0
    spacing = 1
    for window, stride, _ in CONVOLUTIONS:
        offset += spacing * (window - 1) / 2
        spacing *= stride
    angles = (offset + np.arange(0, ANGLE_COUNT, spacing)) * 2 * np.pi / ANGLE_COUNT
    return np.array([np.ones_like(angles), np.sin(angles), np.cos(angles)], np.float32) / len(angles)


HARMONICS = _build_harmonics()


def sample_rings(
    octaves: Sequence[FloatArray],
    pixel_size: tuple[float, float],
    max_radius: float,
    circles: FloatArray,
    offsets: FloatArray,
) -> FloatArray:
    """(n, points, 3) bilinear samples at `offsets` (2, points), in radii, from `circles` (layer, y, x, radius).

    Octave k is (layers, y, x, 3), with pixels of `pixel_size` × 2^k and its corner at (0, 0). A circle is sampled in
    the first octave with radius < `max_radius` × 2^k, or else in the last. Edges are replicated.
    """
    samples = np.empty((len(circles), offsets.shape[1], 3), np.float32)
    limits = np.float32(max_radius) * 2 ** np.arange(len(octaves) - 1, dtype=np.float32)
    image_indices = limits.searchsorted(circles[:, 3], "right") * len(octaves[0]) + circles[:, 0].astype(int)
    for image_index in np.unique(image_indices).tolist():
        octave, layer = divmod(image_index, len(octaves[0]))
        image_rows = np.flatnonzero(image_indices == image_index)
        for start in range(0, len(image_rows), _BATCH_SIZE):
            rows = image_rows[start : start + _BATCH_SIZE]
            y, x = (
                (circles[rows, 1 + axis, None] + circles[rows, 3:] * offsets[axis])
                / np.float32(pixel_size[axis] * 2**octave)
                - np.float32(0.5)
                for axis in range(2)
            )
            samples[rows] = cv2.remap(octaves[octave][layer], x, y, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
    return samples


class Activations(NamedTuple):
    """The intermediate values of a forward pass, which training needs for the gradients."""

    layer_inputs: list[FloatArray]
    layer_outputs: list[FloatArray]
    integrals: FloatArray


def _unfold_angles(values: FloatArray, window: int, stride: int) -> FloatArray:
    """Return the (n × positions, window × width) circular windows of (n, angles, width) values."""
    count, angle_count, width = values.shape
    padded = np.concatenate([values, values[:, : window - 1]], axis=1)
    strides = (padded.strides[0], stride * padded.strides[1], padded.itemsize)
    return as_strided(padded, (count, angle_count // stride, window * width), strides).reshape(-1, window * width)


def run_forward_pass(
    samples: FloatArray, log_radii: FloatArray, layers: Sequence[FloatArray], shift_weights: FloatArray
) -> tuple[FloatArray, Activations]:
    """As `integrate_polar_kernel`, for one batch."""
    *convolution_layers, head_layer, output_layer = layers
    layer_inputs = []
    layer_outputs = []
    values = samples
    for (window, stride, width), layer in zip(CONVOLUTIONS, convolution_layers, strict=True):
        layer_inputs.append(_unfold_angles(values, window, stride))
        layer_outputs.append(apply_layer(layer_inputs[-1], layer, rectify=True))
        values = layer_outputs[-1].reshape(len(samples), -1, width)
    integrals = HARMONICS @ values
    head_input = np.column_stack([integrals[:, 0], log_radii])
    head_output = apply_layer(head_input, head_layer, rectify=True)
    outputs = np.hstack([apply_layer(head_output, output_layer, rectify=False), integrals[:, 1:] @ shift_weights])
    return outputs, Activations([*layer_inputs, head_input], [*layer_outputs, head_output], integrals)


def integrate_polar_kernel(
    samples: FloatArray, log_radii: FloatArray, layers: Sequence[FloatArray], shift_weights: FloatArray
) -> FloatArray:
    """(n, outputs + 2) values for (n, 48 angles, 48) `samples`.

    The `layers` are the three convolutions, a rectified head and the output layer. The head takes the convolutions'
    mean over the angle, and `log_radii` (n,). The last two columns are a vector (y, x) that rotates with the samples:
    the convolutions' first harmonic, times `shift_weights` (64,).
    """
    outputs = np.empty((len(samples), layers[-1].shape[1] + 2), np.float32)
    for start in range(0, len(samples), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        outputs[batch], _ = run_forward_pass(samples[batch], log_radii[batch], layers, shift_weights)
    return outputs
