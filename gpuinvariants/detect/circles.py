"""Round particles in a bright-field focus stack: voting proposes circles, and a rim test accepts or rejects them."""

import functools
from collections.abc import Callable
from dataclasses import replace

from gpuinvariants.detect.circle_votes import get_layer_stride, propose_circles
from gpuinvariants.detect.focus import find_sharpest_layers
from gpuinvariants.detect.overlap import Selection, select_particles, suppress_overlaps
from gpuinvariants.detect.parts import complete_grains, discard_parts
from gpuinvariants.detect.registry import TileContext
from gpuinvariants.detect.rim import score_rims, screen_rims
from gpuinvariants.graph_cache import capture_graph
from gpuinvariants.particles import Particles
from gpuinvariants.sampling.batches import get_active_rows, map_batches
from gpuinvariants.segment.closed_path import move_to_outer_wall
from gpuinvariants.segment.diffraction import move_inside_diffraction_rings
from gpuinvariants.types import BoolArray, FloatArray, IntArray, RadiusRange
from gpuinvariants.volume import Volume

_PROPOSAL_OVERLAP = 0.27
_PROPOSAL_RADIUS_WEIGHT = 1.5
_OUTLINE_OVERLAP = 0.7
_RIM_SCORE_FRACTION = 0.8  # of `min_score`; the score can rise in the sharpest layer, or by the silhouette
# The coarse score below which a rim is not refined, as a fraction of `min_score` and at most.
_COARSE_SCORE_FRACTION = 0.7
_MAX_COARSE_SCORE_LIMIT = 0.4

# The accepted radii, as factors of the range's limits. A rim may lie on the inside of its wall.
_MIN_RIM_RADIUS_FACTOR = 0.7
_MIN_WALL_RADIUS_FACTOR = 0.9
_MAX_RADIUS_FACTOR = 1.2


def suppress_projected_overlaps(outlines: Particles, priority: FloatArray) -> Selection:
    """Suppress overlaps in the xy projection, so that diffraction rings in other layers are not counted as grains."""
    return suppress_overlaps(outlines, priority, overlap=_OUTLINE_OVERLAP, z=0 * outlines.radius)


def _is_acceptable(grains: Particles, radius: RadiusRange, min_score: float) -> BoolArray:
    min_radius, max_radius = radius
    is_accepted: BoolArray = grains.score >= min_score
    is_accepted &= grains.radius > _MIN_WALL_RADIUS_FACTOR * min_radius
    is_accepted &= grains.radius < _MAX_RADIUS_FACTOR * max_radius
    return is_accepted


def accept_grains(grains: Particles, radius: RadiusRange, min_score: float) -> Selection:
    """Select the distinct grains whose score and outer radius are acceptable, by descending score."""
    return suppress_projected_overlaps(grains, _is_acceptable(grains, radius, min_score) * grains.score)


@capture_graph
def _propose_distinct_circles(volume: Volume, radius: RadiusRange, tile: TileContext | None) -> Selection:
    circles = propose_circles(volume, radius, tile)
    # Circles of similar position and radius converge to the same rim, so the radius is the third coordinate.
    scaled_radii = _PROPOSAL_RADIUS_WEIGHT * circles.radius
    return suppress_overlaps(circles, circles.score, overlap=_PROPOSAL_OVERLAP, z=scaled_radii)


@capture_graph
def _verify_rims(volume: Volume, circles: Particles, radius: RadiusRange, min_score: float) -> Selection:
    min_radius, max_radius = radius
    rims = map_batches(screen_rims, volume, circles)
    is_promising = rims.score >= min(_COARSE_SCORE_FRACTION * min_score, _MAX_COARSE_SCORE_LIMIT)
    rows = get_active_rows(is_promising)
    rims, prominence = map_batches(score_rims, volume, rims[rows])
    is_plausible = is_promising[rows] & (rims.score >= _RIM_SCORE_FRACTION * min_score)
    is_plausible &= rims.radius > _MIN_RIM_RADIUS_FACTOR * min_radius
    is_plausible &= rims.radius < _MAX_RADIUS_FACTOR * max_radius
    return suppress_projected_overlaps(rims, is_plausible * prominence)


def _trace_walls_in_sharpest_layers(volume: Volume, rims: Particles, stride: int) -> Particles:
    focused_rims = find_sharpest_layers(volume, rims, stride)
    grains = move_to_outer_wall(volume, replace(focused_rims, score=(focused_rims.score + rims.score) / 2))
    return move_inside_diffraction_rings(volume, grains)


@capture_graph
def _verify_in_sharpest_layers(volume: Volume, rims: Particles, radius: RadiusRange, min_score: float) -> Selection:
    trace_walls = functools.partial(_trace_walls_in_sharpest_layers, stride=get_layer_stride(volume, radius[0]))
    grains = complete_grains(volume, map_batches(trace_walls, volume, rims), min_score)
    return accept_grains(discard_parts(grains, _is_acceptable(grains, radius, min_score)), radius, min_score)


def detect_circles(
    volume: Volume,
    radius: RadiusRange,
    min_score: float,
    tile: TileContext | None,
    select: Callable[[Particles, IntArray, IntArray], Particles] = select_particles,
) -> Particles:
    """Return the round particles of a focus stack or an image, each in its sharpest layer, by descending score.

    With a `FixedCapacitySelector` as `select`, this does not synchronize and can be part of a larger CUDA graph.
    """
    candidates = select(*_propose_distinct_circles(volume, radius, tile))
    for verify in (_verify_rims, _verify_in_sharpest_layers):
        if len(candidates):
            candidates = select(*verify(volume, candidates, radius, min_score))
    return candidates
