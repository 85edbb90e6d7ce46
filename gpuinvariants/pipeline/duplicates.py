"""Find the stacks that repeat an earlier one: a copied file, or a stage that did not move."""

import functools
import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuinvariants.pipeline.quality_metrics import QualityMetrics
from gpuinvariants.types import IntArray

_MAX_MATCHED_PARTICLES = 2000
_MAX_COUNT_DIFFERENCE = 0.2
_MIN_MATCHED_FRACTION = 0.8
_MIN_STRUCTURE_POINTS = 4
_MIN_STRUCTURE_CORRELATION = 0.8


def _has_same_particles(metrics: QualityMetrics, other: QualityMetrics) -> bool:
    particle_count = len(metrics.centres)
    if not 0 < particle_count <= _MAX_MATCHED_PARTICLES:
        return False
    if abs(particle_count - len(other.centres)) > _MAX_COUNT_DIFFERENCE * particle_count:
        return False
    nearest_distances = np.abs(metrics.centres[:, None] - other.centres).max(axis=2).min(axis=1)
    return bool(np.mean(nearest_distances < 1) >= _MIN_MATCHED_FRACTION)


def _has_same_structure(metrics: QualityMetrics, other: QualityMetrics) -> bool:
    """Compare what changes with the focus. That includes dust too small to be detected, so it needs no grains."""
    common, rows, other_rows = np.intersect1d(
        metrics.structure_indices, other.structure_indices, assume_unique=True, return_indices=True
    )
    correlation = metrics.structure_values[rows] @ other.structure_values[other_rows]
    return len(common) >= _MIN_STRUCTURE_POINTS and bool(correlation >= _MIN_STRUCTURE_CORRELATION)


def _find_repeated_particles(stacks: Sequence[QualityMetrics]) -> list[bool]:
    """Return whether each stack has the particles of the one before, unless these are dust on the camera.

    Such dust also appears in stacks whose other particles show that the stage has moved.
    """

    @functools.cache
    def build_index() -> tuple[Any, IntArray]:
        from scipy.spatial import KDTree

        stack_indices = np.repeat(np.arange(len(stacks)), [len(stack.centres) for stack in stacks])
        return KDTree(np.concatenate([stack.centres for stack in stacks])), stack_indices

    def is_camera_dust(stack: QualityMetrics) -> bool:
        tree, stack_indices = build_index()
        neighbours = tree.query_ball_point(stack.centres, 1, p=np.inf)
        match_counts = Counter(index for rows in neighbours for index in set(stack_indices[rows].tolist()))
        return any(
            match_count >= _MIN_MATCHED_FRACTION * len(stack.centres) and not _has_same_particles(stack, stacks[index])
            for index, match_count in match_counts.items()
        )

    matches = [False, *(_has_same_particles(stack, previous) for previous, stack in itertools.pairwise(stacks))]
    is_repeated: list[bool] = []
    for is_match, run in itertools.groupby(matches):
        is_repeated += [is_match and not is_camera_dust(stacks[len(is_repeated)])] * len(list(run))
    return is_repeated


def find_originals(stacks: Sequence[QualityMetrics]) -> list[int | None]:
    """Return, for each stack in recording order, the index of the earlier stack that it duplicates, or None."""
    indices_by_fingerprint: dict[str, int] = {}
    originals: list[int | None] = []
    for index, (stack, has_same_particles) in enumerate(zip(stacks, _find_repeated_particles(stacks), strict=True)):
        first_index = indices_by_fingerprint.setdefault(stack.fingerprint, index)
        if first_index != index and not stack.is_uniform:
            originals.append(first_index)
        elif has_same_particles or (index > 0 and _has_same_structure(stack, stacks[index - 1])):
            originals.append(index - 1)
        else:
            originals.append(None)
    return originals
