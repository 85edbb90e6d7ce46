"""Removing the shadows of out-of-focus dust, and diffuse glow (thesis 2.5.2)."""

import math
from dataclasses import replace

import numpy as np

from gpuinvariants.backend import get_backend
from gpuinvariants.correct.resize import resize_array
from gpuinvariants.errors import InputError, validate_choice
from gpuinvariants.types import MODES, BoolArray, FloatArray, Mode
from gpuinvariants.volume import Volume

_FOOTPRINT_RADIUS = 5  # of the median filter, in blocks
_MIN_BACKGROUND_FRACTION = 0.05  # of the mean background; it limits the gain in dark regions


def _build_disc_footprint() -> BoolArray:
    offsets = np.arange(-_FOOTPRINT_RADIUS, _FOOTPRINT_RADIUS + 1)
    return np.hypot(offsets[:, None], offsets) <= _FOOTPRINT_RADIUS + 0.3


def estimate_background(layers: FloatArray, spacing: tuple[float, float], radius: float) -> FloatArray:
    """Return the median of each (z, y, x) layer within twice `radius`, on blocks. `resize_array` enlarges it."""
    backend = get_backend(layers)
    block_counts = [
        min(max(round(length * pixel_size * _FOOTPRINT_RADIUS / (2 * radius)), 1), length)
        for length, pixel_size in zip(layers.shape[1:], spacing, strict=True)
    ]
    blocks = backend.xp.stack([resize_array(layer, block_counts) for layer in layers])
    footprint = backend.get_constant(_build_disc_footprint)[None]
    background: FloatArray = backend.import_scipy("ndimage").median_filter(blocks, footprint=footprint, mode="nearest")
    return background


def remove_background(volume: Volume, radius: float, mode: Mode = "transmitted") -> Volume:
    """Remove the slowly varying background of each layer, such as the shadows of out-of-focus dust.

    Parameters
    ----------
    volume : Volume
        The recording, on either backend.
    radius : float
        The radius of the largest particles to preserve, in the volume's unit.
    mode : {"transmitted", "confocal"}, default "transmitted"
        Shadows are multiplicative, so "transmitted" divides by the background and preserves the mean brightness.
        Glow is additive, so "confocal" subtracts it.

    Returns
    -------
    Volume
        The corrected grey values, as float32.

    Examples
    --------
    >>> shaded = gi.Volume(np.tile(np.linspace(100, 200, 80), (60, 1)), in_pixels=True)
    >>> gi.remove_background(shaded, radius=5).grey[0, 30, [20, 60]].round()
    array([150., 150.], dtype=float32)
    """
    validate_choice(mode, MODES, "mode (--mode)")
    if not 0 < radius < math.inf:
        raise InputError(f"radius (--background) must be a positive length, not {radius}.")
    xp = volume.backend.xp
    data = volume.data.astype(np.float32, order="C")
    for channel in data:
        backgrounds = estimate_background(channel, volume.spacing[1:], radius)
        mean_background = xp.abs(backgrounds).mean() + np.float32(1e-20)
        for layer, background in zip(channel, backgrounds, strict=True):
            if mode == "transmitted":
                gains = mean_background / xp.maximum(background, _MIN_BACKGROUND_FRACTION * mean_background)
                layer *= resize_array(gains, layer.shape)
            else:
                layer -= resize_array(background, layer.shape)
    return replace(volume, data=data)
