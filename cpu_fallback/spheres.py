"""Sphere voting in 3D (thesis 7.10)."""

import numpy as np

from gpuinvariants.types import FloatArray, IntArray

from .edges import find_gradient_maxima, get_neighbour_steps, get_vote_weights


def _get_strides(shape: list[int]) -> IntArray:
    _, height, width = shape
    return np.array([height * width, width, 1])


def vote_spheres(
    gradients: FloatArray,
    threshold: FloatArray,
    spacing: tuple[float, float, float],
    grids: IntArray,
    scales: FloatArray,
    cell_count: int,
) -> IntArray:
    """Each thinned edge whose squared gradient exceeds `threshold` (1,) votes one radius towards the brighter side.

    `gradients` is (4, z, y, x): along each axis, then the squared magnitude, which is 0 on the border. `grids` is int32
    (radii, 4): each grid's first index among all cells, and its shape. `scales` is (radii, 5): the radius, the cell
    size, and the position of the volume's corner on the grid.
    Returns the int32 votes of each cell. A grid's outermost cells receive none.
    """
    _, *shape = gradients.shape
    energy = gradients[3].reshape(-1)
    indices = np.flatnonzero(energy > threshold)
    edge_energy = energy[indices]
    normals = gradients[:3].reshape(3, -1)[:, indices] / np.sqrt(edge_energy)
    maxima = find_gradient_maxima(energy, indices, _get_strides(shape) @ get_neighbour_steps(normals))

    normals = normals[:, maxima]
    weights = get_vote_weights(edge_energy[maxima], threshold, np.int32)
    voxels = np.array(np.unravel_index(indices[maxima], shape), np.float32)
    positions = (voxels + np.float32(0.5)) * np.array(spacing, np.float32)[:, None]

    votes = np.zeros(cell_count, np.int32)
    for (start, *grid_shape), (radius, cell_size, *origin) in zip(grids.tolist(), scales, strict=True):
        cells = ((positions + radius * normals) / cell_size + np.array(origin)[:, None]).astype(np.intp)
        is_interior = ((cells > 0) & (cells < np.array(grid_shape)[:, None] - 1)).all(axis=0)
        np.add.at(votes, start + _get_strides(grid_shape) @ cells[:, is_interior], weights[is_interior])
    return votes
