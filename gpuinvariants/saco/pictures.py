"""The input images of a backbone: grains at one size and brightness, without their surroundings."""

import numpy as np

from gpuinvariants.backend import get_backend
from gpuinvariants.particles import Particles
from gpuinvariants.sampling.patches import cut_patches
from gpuinvariants.sampling.rays import EPSILON, smooth_border
from gpuinvariants.types import FloatArray
from gpuinvariants.volume import Volume

_EXTENT_POWER = 8
"""In a power mean of this order the longest rays dominate, but no single ray does."""
_HALF_SIDE_PER_EXTENT = 1.2
_ISOLATION_RADIUS = np.float32(1.15)
"""As a multiple of the outline's radius."""
_BORDER_HARMONIC_COUNT = 6
_RAY_COUNT = 128
_TARGET_WHITE_LEVEL = np.float32(0.8)


def _estimate_white_level(images: FloatArray) -> FloatArray:
    """Return (n,) means that are weighted by brightness⁴. Unlike a percentile, that needs no sorting."""
    xp = get_backend(images).xp
    brightness = images.max(axis=1)[:, ::2, ::2]
    max_brightness = xp.abs(brightness).max(axis=(1, 2), keepdims=True) + EPSILON
    weights = xp.square(xp.square(xp.maximum(xp.abs(brightness / max_brightness), 1e-3)))
    white_level: FloatArray = (weights * xp.abs(brightness)).sum(axis=(1, 2)) / weights.sum(axis=(1, 2))
    return white_level


def grain_pictures(
    volume: Volume, particles: Particles, size: int, colour: bool, angles: FloatArray | None = None
) -> FloatArray:
    """Resample each grain's sharpest layer to a fixed size and brightness, with its surroundings removed.

    Parameters
    ----------
    volume : Volume
        A transmitted-light image or stack, on either backend.
    particles : Particles
        Outlined grains on the same backend.
    size : int
        The side of the images in pixels.
    colour : bool
        Use the volume's three colour channels. Otherwise its grey value is repeated.
    angles : array of shape (n,), optional
        The rotation of each grain in radians, such as `align` returns.

    Returns
    -------
    array of shape (n, 3, size, size)
        Values from 0 to about 1, with dtype float32.

    Examples
    --------
    >>> grain = gi.simulate_grain("Betula", seed=0)
    >>> gi.saco.grain_pictures(grain, gi.locate(grain, "transmitted"), size=64, colour=False).shape
    (1, 3, 64, 64)
    """
    xp = volume.backend.xp
    ops = volume.backend.ops
    mean_power = ((particles.border / particles.radius[:, None]) ** _EXTENT_POWER).mean(axis=1)
    extent = mean_power ** (1 / _EXTENT_POWER) * particles.radius
    pixel_size = extent * np.float32(2 * _HALF_SIDE_PER_EXTENT / size)
    border = smooth_border(particles.border, _BORDER_HARMONIC_COUNT, _RAY_COUNT)
    isolation_radii = border * _ISOLATION_RADIUS / pixel_size[:, None]

    planes = []
    for channel in range(3) if colour else [None]:
        patches = cut_patches(volume, particles.centres, pixel_size, size, channel)
        patches = ops.isolate_particles(patches, isolation_radii)
        planes.append(patches if angles is None else ops.rotate_patches(patches, angles))
    images = xp.stack(planes, axis=1)
    images *= _TARGET_WHITE_LEVEL / (_estimate_white_level(images)[:, None, None, None] + EPSILON)
    return images if colour else xp.repeat(images, 3, axis=1)
