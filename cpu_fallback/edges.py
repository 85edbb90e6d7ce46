"""The rules that voting in 2D and in 3D share. An edge's energy is its squared gradient magnitude."""

import numpy as np

from gpuinvariants.types import FloatArray, IntArray

_NEIGHBOUR_STEP_SCALE = np.float32(1.3)  # times a unit normal, rounds to the offset of the nearest neighbour


def get_neighbour_steps(normals: FloatArray) -> IntArray:
    """Return the offset, -1, 0 or 1, of the neighbour along each component of unit normals."""
    return np.rint(_NEIGHBOUR_STEP_SCALE * normals).astype(np.intp)


def find_gradient_maxima(energy: FloatArray, indices: IntArray, steps: IntArray) -> IntArray:
    """Return the positions within `indices` at which the flat `energy` exceeds that of the neighbours at ± `steps`."""
    edge_energy = energy[indices]
    return np.flatnonzero((edge_energy > energy[indices + steps]) & (edge_energy >= energy[indices - steps]))


def get_vote_weights(energy: FloatArray, threshold: FloatArray, dtype: type[np.int16 | np.int32]) -> IntArray:
    """A vote counts 2, or 3 above twice the threshold's gradient, or 4 above four times that gradient.

    That is enough for a sharp wall to outvote its diffraction rings, and too little for a dark speck to outvote a wall.
    """
    return dtype(2) + (energy > 4 * threshold) + (energy > 16 * threshold)
