"""The correction of an outline that lies on a diffraction ring instead of the wall."""

import functools
from dataclasses import replace

import numpy as np

from gpuinvariants.particles import Particles
from gpuinvariants.sampling.batches import update_rows
from gpuinvariants.sampling.rays import get_sample_steps
from gpuinvariants.segment.edge_band import ParticlePatches
from gpuinvariants.volume import Volume

# The radial profile, in multiples of the outline's radius.
_PROFILE_SPAN = (0.35, 1.55)
_PROFILE_SAMPLE_COUNT = 49
_OUTLINE_HALF_WIDTH = 0.06
_RAY_STRIDE = 4

_MIN_OUTER_RING_FRACTION = 0.3  # of the edge under the outline, for both sides of the ring
_MIN_WALL_FACTOR = 1.15  # likewise
_MIN_RING_SCORE = 0.8  # a ring is complete
_MIN_RADIUS_FRACTION = 0.3


def move_inside_diffraction_rings(volume: Volume, particles: Particles) -> Particles:
    """Move an outline inwards to the strongest parallel edge, if it lies within a train of fading rings.

    A double wall also has a stronger edge inside its outline, but it has no further ring outside.
    """
    return update_rows(particles, particles.score >= _MIN_RING_SCORE, functools.partial(_move_inside_rings, volume))


def _move_inside_rings(volume: Volume, particles: Particles) -> Particles:
    backend = volume.backend
    xp = backend.xp
    patches = ParticlePatches.cut(volume, particles, radius_px=20, size=68, sigma=0.6)
    factors = get_sample_steps(particles.border, *_PROFILE_SPAN, _PROFILE_SAMPLE_COUNT)
    border_px = particles.border[:, ::_RAY_STRIDE] / patches.pixel_sizes[:, None]
    profile = backend.ops.sample_rays(patches.patches, border_px[:, None] * factors[:, None], 0)[0].mean(axis=2)
    offsets = factors[1:-1] - 1
    steps = profile[:, 2:] - profile[:, :-2]
    steps *= xp.sign((steps * (xp.abs(offsets) < _OUTLINE_HALF_WIDTH)).sum(axis=1, keepdims=True))

    outline_edge = (steps * (xp.abs(offsets) < _OUTLINE_HALF_WIDTH)).max(axis=1)
    inner_steps = steps * (offsets < -2 * _OUTLINE_HALF_WIDTH)
    outer_steps = steps * (offsets > 2 * _OUTLINE_HALF_WIDTH)
    outer_ring = xp.minimum(outer_steps.max(axis=1), -outer_steps.min(axis=1))
    is_on_ring = inner_steps.max(axis=1) > _MIN_WALL_FACTOR * outline_edge
    is_on_ring &= -inner_steps.min(axis=1) > outline_edge
    is_on_ring &= (outer_steps.argmax(axis=1) > outer_steps.argmin(axis=1)) & (particles.score >= _MIN_RING_SCORE)
    is_on_ring &= (outer_ring > _MIN_OUTER_RING_FRACTION * outline_edge) & (outer_ring < outline_edge)

    shifts = offsets[inner_steps.argmax(axis=1)] * particles.radius * is_on_ring
    border = xp.maximum(particles.border + shifts[:, None], np.float32(_MIN_RADIUS_FRACTION) * particles.border)
    return replace(particles, border=border)
