"""The silhouette test, for grains whose rim is not one smooth edge: those with spines, air sacs or corners."""

from typing import NamedTuple

import numpy as np

from gpuinvariants.backend import get_backend
from gpuinvariants.particles import Particles
from gpuinvariants.sampling.patches import cut_patches
from gpuinvariants.sampling.rays import EPSILON, get_sample_steps, recentre_outlines, smooth_border
from gpuinvariants.types import BoolArray, FloatArray
from gpuinvariants.volume import Volume

_RADIUS_PX = 14
_PATCH_SIZE = 76
_ACTIVITY_SIGMA_PX = 0.9  # closes the gaps between spines
_HARMONIC_COUNT = 8

# In multiples of the rim.
_INTERIOR_SPAN = (0.5, 1.0)
_SEARCH_SPAN = (0.7, 2.3)
_SEARCH_SAMPLE_COUNT = 24
_BACKGROUND_RADIUS_PX = 36

_FOREGROUND_FRACTION = 0.5  # of the mean activity inside the rim
_FOREGROUND_STEEPNESS = 4
_PATH_PENALTY = 0.1

_LOBE_HEIGHT = 1.3  # in multiples of the rim
_MIN_SOLIDITY = 0.95  # the interior's mean contrast over its mean absolute contrast
_LOBE_CONTRAST_RANGE = (0.5, 1.3)  # of the interior's


class Silhouettes(NamedTuple):
    outlines: Particles
    isolation: FloatArray
    """(n,): the fraction of each outline that has foreground inside it and background outside."""
    has_lobes: BoolArray
    """(n,): whether what protrudes from the rim looks like air sacs, and not like adhering dirt."""


def _estimate_background(patches: FloatArray) -> FloatArray:
    """Return (n, 1, 1): about the median of a wide circle, by reweighting, since a CUDA graph cannot sort."""
    backend = get_backend(patches)
    radii = backend.xp.full((len(patches), 1, 48), _BACKGROUND_RADIUS_PX, np.float32)
    samples = backend.ops.sample_rays(patches, radii, 0)[0]
    background: FloatArray = samples.mean(axis=2, keepdims=True)
    for _ in range(3):
        residuals = samples - background
        deviations = backend.xp.abs(residuals)
        weights = 1 / (deviations / (deviations.mean(axis=2, keepdims=True) + EPSILON) + 0.1) ** 2
        background = background + (weights * residuals).sum(axis=2, keepdims=True) / weights.sum(axis=2, keepdims=True)
    return background


def _sample_rings(patches: FloatArray, border_px: FloatArray, span: tuple[float, float], count: int) -> FloatArray:
    radii = border_px[:, None] * get_sample_steps(border_px, *span, count)[:, None]
    samples: FloatArray = get_backend(patches).ops.sample_rays(patches, radii, 0)[0]
    return samples


def _build_search_factors() -> FloatArray:
    return np.geomspace(*_SEARCH_SPAN, _SEARCH_SAMPLE_COUNT, dtype=np.float32)


def _build_running_sum_matrix() -> FloatArray:
    return np.tri(_SEARCH_SAMPLE_COUNT, dtype=np.float32) - np.eye(_SEARCH_SAMPLE_COUNT, dtype=np.float32) / 2


def _detect_lobes(contrast: FloatArray, guide_px: FloatArray, path_px: FloatArray) -> BoolArray:
    """Return (n,): whether two lobes protrude, or one that has the contrast of a uniformly stained interior."""
    xp = get_backend(contrast).xp
    is_lobe = path_px > _LOBE_HEIGHT * guide_px
    is_preceded = xp.concatenate([is_lobe[:, -1:], is_lobe[:, :-1]], axis=1)
    lobe_count = (is_lobe & ~is_preceded).sum(axis=1)

    interior = _sample_rings(contrast, guide_px, _INTERIOR_SPAN, 6)[:, :-1]
    interior_contrast = interior.mean(axis=(1, 2))
    is_solid = xp.abs(interior_contrast) > _MIN_SOLIDITY * xp.abs(interior).mean(axis=(1, 2))
    lobe_samples = _sample_rings(contrast, (guide_px + path_px) / 2, (0.95, 1.05), 3).mean(axis=1)
    lobe_contrast = (lobe_samples * is_lobe).sum(axis=1) / (is_lobe.astype(np.float32).sum(axis=1) + EPSILON)
    ratio = lobe_contrast * xp.sign(interior_contrast) / xp.maximum(xp.abs(interior_contrast), np.float32(1e-20))
    has_lobes: BoolArray = is_solid & (ratio > _LOBE_CONTRAST_RANGE[0]) & (ratio < _LOBE_CONTRAST_RANGE[1])
    return has_lobes | (lobe_count == 2)


def trace_silhouettes(volume: Volume, rims: Particles) -> Silhouettes:
    """Outline the region around each rim that differs from the background, whether it is darker or brighter."""
    backend = volume.backend
    xp = backend.xp
    pixel_sizes = rims.radius / np.float32(_RADIUS_PX)
    patches = cut_patches(volume, rims.centres, pixel_sizes, _PATCH_SIZE)
    contrast = patches - _estimate_background(patches)
    activity = backend.ops.blur_patches(xp.abs(contrast), _ACTIVITY_SIGMA_PX)
    guide_px = smooth_border(rims.border, 2) / pixel_sizes[:, None]
    interior = _sample_rings(activity, guide_px, _INTERIOR_SPAN, 6).mean(axis=(1, 2), keepdims=True)

    def to_foreground(samples: FloatArray) -> FloatArray:
        """From -1 for background to 1 for foreground."""
        return xp.tanh(_FOREGROUND_STEEPNESS * (samples / (interior + EPSILON) - _FOREGROUND_FRACTION))

    # The best path encloses the most foreground and the least background.
    radii = guide_px[:, None] * backend.get_constant(_build_search_factors)[:, None]
    foreground = to_foreground(backend.ops.sample_rays(activity, radii, 0)[0])
    enclosed = backend.ops.mix_samples(backend.get_constant(_build_running_sum_matrix), foreground)
    path_px = backend.ops.find_closed_paths(enclosed, radii, _PATH_PENALTY, False)

    is_filled = to_foreground(_sample_rings(activity, path_px, (0.75, 0.95), 3).max(axis=1, keepdims=True)) > 0
    is_clear = to_foreground(_sample_rings(activity, path_px, (1.15, 1.35), 3).max(axis=1, keepdims=True)) < 0
    isolation = (is_filled & is_clear).astype(np.float32).mean(axis=(1, 2))
    outlines = recentre_outlines(rims, path_px * pixel_sizes[:, None], _HARMONIC_COUNT)
    return Silhouettes(outlines, isolation, _detect_lobes(contrast, guide_px, path_px))
