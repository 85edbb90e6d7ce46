"""Removing out-of-focus light: structured illumination (thesis 2.3.3), and focus stacking."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpuinvariants.backend import get_backend
from gpuinvariants.correct.layers import map_layer_batches, split_layers
from gpuinvariants.correct.recordings import validate_recordings
from gpuinvariants.errors import InputError
from gpuinvariants.types import Array, FloatArray
from gpuinvariants.volume import Volume

_MIN_PHASE_COUNT = 3
_DETAIL_SIGMAS = (0.6, 1.3)  # of a difference of Gaussians, in pixels
_ENERGY_SIGMA = 2.0
# With these, the energy's fourth power stays far within the normal range of float32.
_SCALED_GREY_RANGE = 300
_MIN_ENERGY = 1e-4
_BATCHES_PER_GROUP = 9  # a thread sums this many; a fixed number keeps the result independent of the thread count


def split_phases(volume: Volume, phases: int) -> list[Volume]:
    """Split a structured-illumination stack into one volume for each grid position.

    Parameters
    ----------
    volume : Volume
        A stack in which the phases of each layer are consecutive planes.
    phases : int
        The number of grid positions, at least 3.

    Returns
    -------
    list of Volume
        One view of the data for each phase, as `optical_section` takes them.

    Examples
    --------
    >>> [phase.shape for phase in gi.split_phases(gi.Volume(np.zeros((6, 8, 8))), phases=3)]
    [(2, 8, 8), (2, 8, 8), (2, 8, 8)]
    """
    plane_count = volume.shape[0]
    if phases < _MIN_PHASE_COUNT or plane_count % phases:
        raise InputError(
            f"phases (--phases) must be the number of grid positions, at least {_MIN_PHASE_COUNT}, and must divide "
            f"the {plane_count} planes of {volume.name}, not {phases}."
        )
    return [replace(volume, data=volume.data[:, phase::phases]) for phase in range(phases)]


def _measure_plane_brightness(volume: Volume) -> FloatArray:
    """Return (channels, z, 1, 1) sums under a Hann window, which averages out any number of grid periods."""
    row_window, column_window = (
        volume.backend.transfer_array(np.hanning(length + 2)[1:-1].astype(np.float32)) for length in volume.shape[1:]
    )
    brightness: FloatArray = volume.data.astype(np.float32) @ column_window @ row_window
    return brightness[..., None, None]


def optical_section(phases: Sequence[Volume]) -> Volume:
    """Compute the optical section from recordings under structured illumination.

    Each plane is first scaled to the mean brightness of its layer, which removes the stripes that lamp flicker and
    bleaching would leave.

    Parameters
    ----------
    phases : sequence of Volume
        At least three recordings of the same shape, with the grid moved in equal steps through one period.

    Returns
    -------
    Volume
        The amplitude of the first harmonic over the phases, as float32.

    Examples
    --------
    >>> x = np.tile(np.arange(64), (8, 1))
    >>> phases = [gi.Volume(100 + 20 * np.cos(x + 2 * np.pi * index / 3)) for index in range(3)]
    >>> round(float(gi.optical_section(phases).grey.mean()))
    20
    """
    validate_recordings(phases, "phases (--phases)", min_count=_MIN_PHASE_COUNT)
    xp = phases[0].backend.xp
    phase_count = len(phases)
    brightnesses = [_measure_plane_brightness(phase) for phase in phases]
    mean_brightness = sum(brightnesses) / phase_count

    cosine_part: float | FloatArray = 0.0
    sine_part: float | FloatArray = 0.0
    for index, (phase, brightness) in enumerate(zip(phases, brightnesses, strict=True)):
        gains = xp.where(brightness > 0, mean_brightness / xp.maximum(brightness, np.float32(1e-20)), np.float32(1))
        planes = phase.data * gains
        angle = 2 * np.pi * index / phase_count
        cosine_part = cosine_part + planes * np.float32(np.cos(angle) * 2 / phase_count)
        sine_part = sine_part + planes * np.float32(np.sin(angle) * 2 / phase_count)
    return replace(phases[0], data=xp.hypot(cosine_part, sine_part))


def _compute_focus_weights(grey: FloatArray, gain: float) -> FloatArray:
    """Return the fourth power of the local energy of `gain` × the fine detail, for (z, y, x) layers."""
    blur_patches = get_backend(grey).ops.blur_patches
    detail = blur_patches(grey, _DETAIL_SIGMAS[0])
    detail -= blur_patches(grey, _DETAIL_SIGMAS[1])
    detail *= np.float32(gain)
    detail *= detail
    weights = blur_patches(detail, _ENERGY_SIGMA)
    weights += np.float32(_MIN_ENERGY)
    weights *= weights
    weights *= weights
    return weights


def blend_sharpest_layers(layers: Array) -> FloatArray:
    """Blend (channels, z, y, x) into (channels, y, x), weighting each layer by its local fine detail."""
    backend = get_backend(layers)
    gain = _SCALED_GREY_RANGE / (len(layers) * (float(layers.max()) - float(layers.min())) or 1)

    def sum_group(batches: Sequence[slice]) -> FloatArray:
        """Return the weighted sum of each channel, followed by the sum of the weights."""
        sums = backend.xp.zeros((len(layers) + 1, *layers.shape[2:]), np.float32)
        for batch in batches:
            channels = layers[:, batch].astype(np.float32, order="C")
            weights = _compute_focus_weights(functools.reduce(operator.add, channels), gain)
            channels *= weights
            for index, layer_weights in enumerate(weights):
                sums[:-1] += channels[:, index]
                sums[-1] += layer_weights
        return sums

    batches = split_layers(layers.shape, backend)
    groups = [batches[start : start + _BATCHES_PER_GROUP] for start in range(0, len(batches), _BATCHES_PER_GROUP)]
    sums = functools.reduce(operator.iadd, map_layer_batches(sum_group, groups, backend))
    blended: FloatArray = sums[:-1] / sums[-1]
    return blended


def all_in_focus(volume: Volume) -> Volume:
    """Blend a focus stack into a single image that is sharp wherever any layer is.

    Parameters
    ----------
    volume : Volume
        The focus stack, on either backend.

    Returns
    -------
    Volume
        One layer with the same channels, as float32.

    Examples
    --------
    >>> stack = gi.Volume(np.random.default_rng(0).random((5, 30, 40)))
    >>> gi.all_in_focus(stack).shape
    (1, 30, 40)
    """
    return replace(volume, data=blend_sharpest_layers(volume.data)[:, None])
