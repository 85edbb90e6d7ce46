"""Deciding between a grain and its parts: air sacs, pores and the poles of a long grain have rims of their own."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpuinvariants.backend import get_backend
from gpuinvariants.detect.silhouette import trace_silhouettes
from gpuinvariants.particles import Particles
from gpuinvariants.sampling.batches import map_batches, update_rows
from gpuinvariants.sampling.rays import smooth_border
from gpuinvariants.types import BoolArray, FloatArray
from gpuinvariants.volume import Volume

_BATCH_SIZE = 512

_COMPLETE_RIM_SCORE = 0.8  # a rim that scores this is a whole grain, whatever adheres to it
_MIN_LOBED_ISOLATION = 0.85
_MIN_PROMOTED_ISOLATION = 0.91
_MAX_ROUGHNESS = 0.056  # of the log radius beyond its third harmonic; dust is more ragged than an oval or a triangle
_SILHOUETTE_SCORE = 0.61  # at an isolation of 1; dirt can have a silhouette too, so it ranks below good rims
# The silhouette's radius over the rim's.
_MIN_GROWTH = 1.07  # below it, the rim is the better outline
_MAX_LOBED_GROWTH = 1.33  # two equal grains that touch have 1.41

# A part's score is below the first number, and its radius below the second, as a fraction of the grain's.
_PART_LIMITS = ((0.7, 0.6), (0.78, 0.3))
_MAX_PART_SCORE_EXCESS = 0.2
_PART_GAP_FRACTION = 0.4  # of the grain's radius, from its outline to the part's centre

type _PairTest = Callable[[slice, FloatArray], BoolArray]
"""Takes rows of the first particles, and their (rows, n) gaps to the second. Returns the pairs that match."""


def _match_pairs(outlines: Particles, others: Particles, test: _PairTest) -> tuple[BoolArray, BoolArray]:
    """Return which `outlines` and which `others` are in a matching pair.

    A gap is the distance of the other's centre from the outline, and is negative inside it.
    """
    backend = get_backend(outlines.border)
    xp = backend.xp
    ray_count = outlines.border.shape[1]
    outline_matches = xp.zeros(len(outlines), bool)
    other_matches = xp.zeros(len(others), bool)
    for start in range(0, len(outlines), _BATCH_SIZE):
        rows = slice(start, start + _BATCH_SIZE)
        y = others.centres[:, 1] - outlines.centres[rows, 1:2]
        x = others.centres[:, 2] - outlines.centres[rows, 2:3]
        rays = xp.rint(xp.arctan2(y, x) * np.float32(ray_count / (2 * np.pi))).astype(np.int64) % ray_count
        is_match = test(rows, xp.sqrt(y * y + x * x) - xp.take_along_axis(outlines.border[rows], rays, axis=1))
        outline_matches[rows] = is_match.any(axis=1)
        other_matches |= is_match.any(axis=0)
    return outline_matches, other_matches


def _is_part(grains: Particles, whole_radii: FloatArray) -> BoolArray:
    """Return (wholes, n): whether each grain is small and weak enough to be a part of one of `whole_radii`."""
    lobes, specks = (
        (grains.score < max_score) & (grains.radius < max_fraction * whole_radii[:, None])
        for max_score, max_fraction in _PART_LIMITS
    )
    is_part: BoolArray = lobes | specks
    return is_part


def _select_silhouettes(volume: Volume, rims: Particles, grains: Particles, min_score: float) -> Particles:
    """Return the `rims`, which are some of the `grains`, with their silhouettes where those are better."""
    xp = volume.backend.xp
    silhouettes, isolation, has_lobes = map_batches(trace_silhouettes, volume, rims)

    def holds_other_grain(rows: slice, gaps: FloatArray) -> BoolArray:
        offsets = grains.centres[:, 1:] - rims.centres[rows, None, 1:]
        is_outside_rim = (offsets * offsets).sum(axis=2) > rims.radius[rows, None] ** 2
        return (gaps < 0) & is_outside_rim & (grains.score >= min_score) & ~_is_part(grains, rims.radius[rows])

    is_clump, _ = _match_pairs(silhouettes, grains, holds_other_grain)
    growth = silhouettes.radius / rims.radius
    is_promoted = (isolation >= _MIN_PROMOTED_ISOLATION) & (rims.score < min_score) & ~is_clump
    is_promoted &= xp.log(silhouettes.border / smooth_border(silhouettes.border, 3)).std(axis=1) < _MAX_ROUGHNESS
    is_lobed = (isolation >= _MIN_LOBED_ISOLATION) & (rims.score < _COMPLETE_RIM_SCORE) & ~is_clump
    is_lobed &= has_lobes & (growth < _MAX_LOBED_GROWTH)
    is_replaced = (is_promoted | is_lobed) & (growth > _MIN_GROWTH)
    return Particles(
        centres=xp.where(is_replaced[:, None], silhouettes.centres, rims.centres),
        border=xp.where(is_replaced[:, None], silhouettes.border, rims.border),
        score=xp.maximum(rims.score, _SILHOUETTE_SCORE * isolation * is_promoted),
    )


def complete_grains(volume: Volume, grains: Particles, min_score: float) -> Particles:
    """Give an isolated grain with an incomplete rim its silhouette, and the score of that if it is higher."""
    is_incomplete = grains.score < max(min_score, _COMPLETE_RIM_SCORE)
    return update_rows(grains, is_incomplete, lambda rims: _select_silhouettes(volume, rims, grains, min_score))


def discard_parts(grains: Particles, is_accepted: BoolArray) -> Particles:
    """Set the score of a small, weak rim to 0 if it touches a larger accepted grain, or nearly so."""
    xp = get_backend(grains.border).xp

    def has_part(rows: slice, gaps: FloatArray) -> BoolArray:
        is_near = gaps < xp.maximum(grains.radius, _PART_GAP_FRACTION * grains.radius[rows, None])
        is_near &= xp.abs(grains.centres[:, 0] - grains.centres[rows, :1]) < grains.radius[rows, None]
        is_weaker = grains.score < grains.score[rows, None] + _MAX_PART_SCORE_EXCESS
        return is_near & is_accepted[rows, None] & is_weaker & _is_part(grains, grains.radius[rows])

    _, is_part = _match_pairs(grains, grains, has_part)
    return replace(grains, score=grains.score * ~is_part)
