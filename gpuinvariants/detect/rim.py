"""The rim test: whether a proposed circle lies near a smooth, closed edge."""

from dataclasses import replace

import numpy as np

from gpuinvariants.backend import get_backend
from gpuinvariants.particles import Particles
from gpuinvariants.sampling.rays import EPSILON, compute_border_slope, recentre_outlines, smooth_border
from gpuinvariants.segment.edge_band import ParticlePatches
from gpuinvariants.types import FloatArray
from gpuinvariants.volume import Volume

_HARMONIC_COUNT = 4
_MIN_ALIGNMENT = 0.9  # a cosine: an edge starts to count at 26° from the rim's normal
_FULL_ALIGNMENT = 0.97  # and counts fully at 14°
_FULL_STRENGTH_FRACTION = 0.3  # of the rim's mean gradient
_FULL_OPPOSITE_EDGE_FRACTION = 0.5  # of the rim's mean gradient
_MIN_VISIBLE_FRACTION = 0.65  # a rim that the image's boundary cuts is normalized by at least this much of its length
_SLOPE_PENALTY = 0.4
_MAX_PENALIZED_SLOPE = 0.5

_SCORING_SAMPLE_COUNT = 13
_RIM_SAMPLE = _SCORING_SAMPLE_COUNT // 2
_NEAR_RIM_SAMPLES = slice(_RIM_SAMPLE - 1, _RIM_SAMPLE + 2)


def _trace_coarse_rims(volume: Volume, circles: Particles) -> tuple[ParticlePatches, FloatArray]:
    patches = ParticlePatches.cut(volume, circles, radius_px=12, size=48)
    band = patches.sample_band(circles.border, span=(0.55, 1.9), sample_count=24)
    path = band.find_closed_path(band.compute_saturated_strength(knee=1.5), penalty=0.04, both_polarities=True)
    return patches, path


def fit_rims(volume: Volume, circles: Particles) -> Particles:
    """Deform each circle onto the best closed edge of either polarity, within a factor of about two in radius."""
    _, path = _trace_coarse_rims(volume, circles)
    return recentre_outlines(circles, path, _HARMONIC_COUNT)


def screen_rims(volume: Volume, circles: Particles) -> Particles:
    """As `fit_rims`, with a coarse estimate of the score that `score_rims` will give, at a fraction of its cost."""
    patches, path = _trace_coarse_rims(volume, circles)
    evidence, _ = _measure_edge_evidence(patches, smooth_border(path, _HARMONIC_COUNT))
    return recentre_outlines(replace(circles, score=evidence), path, _HARMONIC_COUNT)


def _measure_edge_evidence(patches: ParticlePatches, border: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the (n,) fraction of each border that has an aligned edge, and the mean gradient across the border."""
    xp = get_backend(border).xp
    band = patches.sample_band(border, span=(0.835, 1.197), sample_count=_SCORING_SAMPLE_COUNT)
    profile = band.outward.mean(axis=2)
    polarity = xp.sign(profile[:, _RIM_SAMPLE : _RIM_SAMPLE + 1])
    contrast = xp.abs(profile[:, _RIM_SAMPLE])

    outward = band.outward[:, _NEAR_RIM_SAMPLES] * polarity[:, :, None]
    cosines = outward / (band.magnitude[:, _NEAR_RIM_SAMPLES] + EPSILON)
    alignment = xp.clip((cosines - _MIN_ALIGNMENT) / (_FULL_ALIGNMENT - _MIN_ALIGNMENT), 0, 1)
    strength = xp.clip(outward / (_FULL_STRENGTH_FRACTION * contrast[:, None, None] + EPSILON), 0, 1)
    visible_fraction = (border <= patches.boundary_distances).astype(np.float32).mean(axis=1)
    normalizer = xp.maximum(0.1 + 0.9 * visible_fraction, _MIN_VISIBLE_FRACTION)
    coverage = xp.minimum((alignment * strength).max(axis=1).mean(axis=1) / normalizer, 1)

    opposite_contrast = (-polarity * profile).max(axis=1)
    opposite_edge = xp.clip(opposite_contrast / (_FULL_OPPOSITE_EDGE_FRACTION * contrast + EPSILON), 0, 1)
    return coverage * (0.85 + 0.15 * opposite_edge), contrast


def score_rims(volume: Volume, rims: Particles) -> tuple[Particles, FloatArray]:
    """Refine and score the rims, and return them with their (n,) prominence.

    The score is the fraction of the rim that has an edge along it. A flexible path finds edges in any clutter, so it
    loses up to 20 % for not being round, and 15 % for lacking the adjacent edge of opposite polarity that a wall has.
    Prominence ranks overlapping rims: a grain's wall has more contrast than its diffraction rings, and is longer than
    the rims of its parts.
    """
    xp = volume.backend.xp
    patches = ParticlePatches.cut(volume, rims, radius_px=22, size=80)
    band = patches.sample_band(rims.border, span=(0.75, 1.33), sample_count=20)
    path = band.find_closed_path(band.compute_saturated_strength(knee=2), penalty=0.06, both_polarities=True)
    evidence, contrast = _measure_edge_evidence(patches, smooth_border(path, _HARMONIC_COUNT))

    rims = recentre_outlines(rims, path, _HARMONIC_COUNT)
    rms_slope = xp.sqrt((compute_border_slope(rims.border) ** 2).mean(axis=1))
    roundness = 1 - _SLOPE_PENALTY * xp.minimum(rms_slope, _MAX_PENALIZED_SLOPE)
    rims = replace(rims, score=evidence * roundness)
    return rims, evidence**4 * contrast * rims.radius
