"""How much of a per-particle step runs at once. A GPU takes all particles, and the CPU only those that are needed."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpuinvariants.backend import is_device_array
from gpuinvariants.particles import Particles
from gpuinvariants.types import BoolArray, IntArray
from gpuinvariants.volume import Volume

_MAX_BATCH_SIZE = 64  # on the CPU; the intermediate arrays of this many patches stay in the cache


def get_active_rows(is_needed: BoolArray) -> IntArray | slice:
    """Return an index of the rows to process: all on a GPU, where listing the needed ones would synchronize."""
    return slice(None) if is_device_array(is_needed) else np.flatnonzero(is_needed)


def update_rows(particles: Particles, is_needed: BoolArray, step: Callable[[Particles], Particles]) -> Particles:
    """Apply `step` to the rows that need it. It must leave any others unchanged, because a GPU applies it to all."""
    if is_device_array(is_needed):
        return step(particles)
    if not is_needed.any():
        return particles
    updated = particles.map(np.copy)
    for array, new_rows in zip(updated.arrays, step(particles[is_needed]).arrays, strict=True):
        array[is_needed] = new_rows
    return updated


def _concatenate(results: Sequence[Any]) -> Any:
    if isinstance(results[0], tuple):
        return tuple(map(_concatenate, zip(*results, strict=True)))
    return Particles.concatenate(results) if isinstance(results[0], Particles) else np.concatenate(results)


def map_batches[Result](step: Callable[[Volume, Particles], Result], volume: Volume, particles: Particles) -> Result:
    """Apply a step that treats each particle independently. The CPU runs it on batches that fit its cache.

    The step returns particles, an array with a row for each, or a tuple of those, which comes back as a plain tuple.
    """
    batch_count = math.ceil(len(particles) / _MAX_BATCH_SIZE)
    if batch_count <= 1 or volume.backend.name == "cuda":
        return step(volume, particles)
    batch_size = math.ceil(len(particles) / batch_count)
    batches = [particles[start : start + batch_size] for start in range(0, len(particles), batch_size)]
    result: Result = _concatenate([step(volume, batch) for batch in batches])
    return result
