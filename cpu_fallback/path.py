"""The closed path of highest score around each particle."""

import cv2
import numpy as np

from gpuinvariants.types import FloatArray, IntArray

_MAX_MOVE = 2  # samples, from one ray to the next
_MOVES = np.arange(-_MAX_MOVE, _MAX_MOVE + 1)


def _arrange_steps(scores: FloatArray) -> FloatArray:
    """(rays + 1, 2 × n × padded samples): the scores of each step, along the first lap and back along the second.

    The padding is unreachable, and separates the maps. A step of zeros begins the first lap and ends the reversed one,
    so that both end on the first lap's last ray.
    """
    map_count, sample_count, ray_count = scores.shape
    padded = np.full((map_count, sample_count + _MAX_MOVE, ray_count), -np.inf, np.float32)
    padded[:, :sample_count] = scores
    scores_by_ray = cv2.transpose(padded.reshape(-1, ray_count))
    steps = np.empty((ray_count + 1, 2, scores_by_ray.shape[1]), np.float32)
    steps[1:, 0] = scores_by_ray
    steps[:-1, 1] = scores_by_ray[::-1]
    steps[0, 0] = steps[-1, 1] = np.where(scores_by_ray[0] > -np.inf, 0, -np.inf)
    return steps.reshape(ray_count + 1, -1)


def _accumulate_totals(steps: FloatArray, move_costs: FloatArray) -> FloatArray:
    """The best total with which each sample is reached at each step, padded by `_MAX_MOVE` on both sides."""
    step_count, width = steps.shape
    totals = np.empty((step_count, width + 2 * _MAX_MOVE), np.float32)
    totals[:, :_MAX_MOVE] = totals[:, -_MAX_MOVE:] = -np.inf
    totals[0, _MAX_MOVE:-_MAX_MOVE] = steps[0]

    # NumPy takes arrays without dimensions faster than scalars, and this loop is mostly the overhead of its calls.
    double_cost, single_cost = map(np.array, move_costs[:2])
    single_move, double_move = np.empty((2, width), np.float32)
    predecessors = [totals[:-1, start : start + width] for start in range(len(_MOVES))]
    rows = zip(*predecessors, steps[1:], totals[1:, _MAX_MOVE:-_MAX_MOVE], strict=True)
    for inner2, inner1, same, outer1, outer2, step_scores, step_totals in rows:
        np.maximum(inner1, outer1, out=single_move)
        single_move -= single_cost
        np.maximum(inner2, outer2, out=double_move)
        double_move -= double_cost
        np.maximum(single_move, double_move, out=single_move)
        np.maximum(single_move, same, out=single_move)
        np.add(single_move, step_scores, step_totals)
    return totals


def _find_path_samples(scores: FloatArray, penalty: float) -> IntArray:
    """(n, rays): the sample on each ray along the middle lap of the best path.

    The two laps are accumulated at once, from their outer ends to where they meet, and traced back from there.
    """
    map_count, sample_count, ray_count = scores.shape
    move_costs = _MOVES.astype(np.float32) ** 2 * np.float32(penalty)
    totals = _accumulate_totals(_arrange_steps(scores), move_costs)

    first_positions = _MAX_MOVE + np.arange(2 * map_count) * (sample_count + _MAX_MOVE)
    meeting_samples = totals[-1, _MAX_MOVE:-_MAX_MOVE].reshape(2, map_count, -1).sum(axis=0).argmax(axis=1)
    positions = np.empty(((ray_count + 1) // 2 + 1, 2 * map_count), np.intp)
    positions[0] = first_positions + np.tile(meeting_samples, 2)
    moves = np.tile(_MOVES, (2 * map_count, 1))
    costs = np.tile(move_costs, (2 * map_count, 1))
    for step_totals, later, earlier in zip(totals[-2::-1], positions[:, :, None], positions[1:], strict=False):
        candidates = step_totals.take(later + moves)
        candidates -= costs
        np.add(later[:, 0], _MOVES.take(candidates.argmax(axis=1)), earlier)

    first_lap, second_lap = (positions - first_positions).reshape(-1, 2, map_count).transpose(1, 2, 0)
    return np.hstack([second_lap[:, 1 : ray_count // 2 + 1], first_lap[:, -2::-1]])


def find_closed_paths(scores: FloatArray, radii: FloatArray, penalty: float, both_polarities: bool) -> FloatArray:
    """(n, rays): the `radii` along the path of highest total score through each (samples, rays) map.

    From ray to ray the path moves d ≤ 2 samples and pays `penalty` × d². Dynamic programming runs two laps and keeps
    the middle one, which depends on neither end and is therefore closed. Ties go to the inner sample. With
    `both_polarities`, the path through the negated map is taken where its total is higher.
    """
    particle_count, _, ray_count = scores.shape
    if not particle_count:
        return np.empty((0, ray_count), np.float32)
    if both_polarities:
        scores = np.concatenate([scores, -scores])
    path = _find_path_samples(scores, penalty)
    rays = np.arange(ray_count)
    if both_polarities:
        moves = (path - path[:, rays - 1]).astype(np.float32)
        path_scores = scores[np.arange(len(scores))[:, None], path, rays]
        totals = (path_scores - np.float32(penalty) * moves * moves).sum(axis=1)
        is_positive = totals[:particle_count] >= totals[particle_count:]
        path = np.where(is_positive[:, None], path[:particle_count], path[particle_count:])
    return radii[np.arange(particle_count)[:, None], path, rays]
