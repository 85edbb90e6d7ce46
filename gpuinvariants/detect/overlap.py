"""Non-maximum suppression, which keeps one detection for each particle."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from gpuinvariants.backend import get_backend
from gpuinvariants.particles import Particles
from gpuinvariants.types import FloatArray, IntArray

type Selection = tuple[Particles, IntArray, IntArray]
"""Particles, a padded list of their indices, and its valid length. Reading that length synchronizes a CUDA stream."""


def suppress_overlaps(particles: Particles, priority: FloatArray, *, overlap: float, z: FloatArray) -> Selection:
    """Select the particles of positive `priority` that no higher one overlaps, by descending priority.

    Two overlap if their distance is below `overlap` × the sum of their radii, with `z` in place of their depths.
    """
    backend = get_backend(priority)
    centres = backend.xp.concatenate([z[:, None], particles.centres[:, 1:]], axis=1)
    indices, valid_count = backend.ops.suppress_overlaps(centres, particles.radius, priority, overlap)
    return particles, indices, valid_count


def select_particles(particles: Particles, indices: IntArray, valid_count: IntArray) -> Particles:
    """Return the rows `indices[:valid_count]`. Reading `valid_count` synchronizes the CUDA stream."""
    return particles[indices[: int(valid_count)]]


def remove_overlaps(particles: Particles, priority: FloatArray, *, overlap: float, z: FloatArray) -> Particles:
    """Return the particles that `suppress_overlaps` selects."""
    return select_particles(*suppress_overlaps(particles, priority, overlap=overlap, z=z))


def pad_indices(indices: IntArray, valid_count: IntArray, capacity: int) -> IntArray:
    """Repeat `indices[:valid_count]` to a length of `capacity`, without synchronizing."""
    backend = get_backend(valid_count)
    padded: IntArray = indices[backend.get_constant(np.arange, capacity) % backend.xp.maximum(valid_count, 1)]
    return padded


@dataclass
class FixedCapacitySelector:
    """Replaces `select_particles` without synchronizing: it returns a fixed number of rows, padded with copies.

    The capacity is `capacity_factor` times what a typical field needs. The caller must verify afterwards that each
    of the `counts` is positive and does not exceed its entry in `capacities`.
    """

    capacity_factor: int
    counts: list[IntArray] = field(default_factory=list)
    """The valid count of each call, on the device."""
    capacities: list[int] = field(default_factory=list)
    """The capacity of each call."""

    def __call__(self, particles: Particles, indices: IntArray, valid_count: IntArray) -> Particles:
        capacity = self._choose_capacity(len(indices))
        self.counts.append(valid_count)
        self.capacities.append(capacity)
        return particles[pad_indices(indices, valid_count, capacity)]

    def _choose_capacity(self, candidate_count: int) -> int:
        is_first_call = not self.counts
        if is_first_call:
            capacity = max(candidate_count // 12, 64) * self.capacity_factor
        else:  # the candidates are the previous call's rows, which already include the factor
            capacity = max(candidate_count // 8, 32 * self.capacity_factor)
        return min(capacity, candidate_count)


def get_final_count(valid_counts: Sequence[int], capacities: Sequence[int]) -> int | None:
    """Return the valid count of the last candidate list, or None if a list overflowed."""
    for valid_count, capacity in zip(valid_counts, capacities, strict=True):
        if valid_count > capacity:
            return None
        if valid_count == 0:
            return 0  # the later lists were computed from padding
    return valid_counts[-1]
