"""The gain of enclosing each sample of a particle's rays, which `find_optimal_surfaces` maximizes."""

import functools

import numpy as np

from gpuinvariants.types import FloatArray, IntArray

from .rays import EPSILON

_FIRST_WALL_SAMPLE = 3  # samples nearer the centre cannot be a wall
_WALL_END_FRACTION = 0.75  # a wall ends where the grey value falls below this fraction of its peak
_MIN_WALL_FRACTION = 0.4  # of the particle's median peak
_EDGE_WEIGHT = 4.0  # relative to the grey values
_MIN_DARK_RISE = 0.8  # of the profile's range; a hollow particle's wall is brighter than its surroundings

_accumulate_maxima = functools.partial(np.maximum.accumulate, axis=1)
_accumulate_minima = functools.partial(np.minimum.accumulate, axis=1)


def _invert_dark_particles(profiles: FloatArray) -> FloatArray:
    """Negate the profiles that are darkest inside and brightest outside."""
    shell_values = np.median(profiles, axis=2)
    is_dark = shell_values[:, -1] - shell_values[:, 0] > _MIN_DARK_RISE * np.ptp(shell_values, axis=1)
    return np.where(is_dark[:, None, None], -profiles, profiles)


def compute_surface_gains(profiles: FloatArray, clearances: FloatArray, scale: float) -> IntArray:
    """Each sample's normalized grey value plus an edge term, times `scale` in int32, from (n, samples, rays) values.

    On a ray with a negative entry in `clearances` (n, rays), which leaves the volume, the gains favour its middle.
    """
    sample_count = profiles.shape[1]
    middle_sample = sample_count // 2
    sample_indices = np.arange(sample_count)[:, None]
    profiles = _invert_dark_particles(profiles)
    background = np.median(profiles[:, middle_sample:].min(axis=1), axis=1)[:, None, None]
    grey = profiles - background
    running_peak = _accumulate_maxima(np.where(sample_indices >= _FIRST_WALL_SAMPLE, grey, 0))
    median_peak = np.median(running_peak[:, middle_sample], axis=1)[:, None, None]

    is_past_wall = (grey < _WALL_END_FRACTION * running_peak) & (running_peak > _MIN_WALL_FRACTION * median_peak)
    is_past_wall[:, -1] = True
    wall_end = is_past_wall.argmax(axis=1, keepdims=True)
    wall_peak = np.take_along_axis(running_peak, wall_end, axis=1)

    # Fill each ray up to its first wall. The running minimum keeps an adjacent particle from raising it again.
    is_interior = (sample_indices <= wall_end) & (running_peak < wall_peak)
    filled = _accumulate_minima(np.where(is_interior, wall_peak, grey))
    # The lower side of a grain is dimmer, so each ray is normalized mostly by its individual peak.
    filled = np.clip(filled / (0.7 * wall_peak + 0.3 * median_peak + EPSILON), 0, 2)
    decrease = -np.diff(filled, axis=1, prepend=filled[:, :1], append=filled[:, -1:])
    gains = filled - 0.5 + _EDGE_WEIGHT * np.diff(decrease, axis=1)
    middle_gains = np.sign(sample_count - 1 - 2 * sample_indices).astype(np.float32)
    scaled_gains: FloatArray = np.where(clearances[:, None] >= 0, gains, middle_gains) * np.float32(scale)
    integer_gains: IntArray = np.rint(scaled_gains).astype(np.int32)
    return integer_gains
