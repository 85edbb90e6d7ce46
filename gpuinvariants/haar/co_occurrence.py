"""The grey-value co-occurrence distribution (thesis 5.2), and the selection of kernels from it (10.5.3)."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gpuinvariants.backend import get_backend, to_host
from gpuinvariants.classify.training import check_classes
from gpuinvariants.docstrings import document_shared_parameters
from gpuinvariants.errors import InputError
from gpuinvariants.haar.integration import Integrator
from gpuinvariants.haar.sensors import GreyFunction, Sensor
from gpuinvariants.haar.two_point import integrate_by_spectrum
from gpuinvariants.haar.validation import resolve_blur, validate_lengths
from gpuinvariants.types import BackendChoice, FloatArray, IntArray
from gpuinvariants.volume import Volume

_MAX_LEVEL_COUNT = 64
_TILE_VOXELS_FOR_ALL_LEVELS = 2**25  # a tile holds one spectrum per level

_MIN_RELATIVE_DEVIATION = 1e-3  # of the mean over all cells; keeps almost constant cells from dominating
_COVARIANCE_REGULARISATION = 0.01
_TINY = 1e-300  # avoids 0 / 0


def compute_level_membership(levels: FloatArray, index: int) -> GreyFunction:
    """Return the function that gives a grey value's linear interpolation weight for `levels[index]`.

    `levels` ascend. Values beyond either end belong entirely to the outermost level.
    """
    level = np.float32(levels[index])
    neighbours = [np.float32(levels[other]) for other in (index - 1, index + 1) if 0 <= other < len(levels)]

    def compute_membership(grey: FloatArray) -> FloatArray:
        xp = get_backend(grey).xp
        neighbour_weights = [xp.clip((grey - level) / (neighbour - level), 0, 1) for neighbour in neighbours]
        return 1 - sum(neighbour_weights[1:], start=neighbour_weights[0])

    return compute_membership


def _validate_levels(levels: ArrayLike) -> FloatArray:
    values = np.asarray(levels, float)
    has_valid_shape = values.ndim == 1 and 2 <= len(values) <= _MAX_LEVEL_COUNT
    if not (has_valid_shape and np.isfinite(values).all() and (np.diff(values) > 0).all()):
        raise InputError(f"levels must be 2 to {_MAX_LEVEL_COUNT} grey values in ascending order, not {levels!r}.")
    return values


@document_shared_parameters
def co_occurrence(
    volume: Volume,
    distances: ArrayLike,
    levels: ArrayLike,
    *,
    planar: bool = False,
    blur: float | None = None,
    backend: BackendChoice | None = None,
    tile_voxels: int | None = None,
) -> FloatArray:
    """Compute how much of the volume has each pair of grey values at each distance (thesis eq. 5.14).

    The invariant of any two-point kernel f(v₁, v₂), separable or not, is the sum of this distribution times f at the
    levels (eq. 5.13).

    Parameters
    ----------
    volume : Volume
        On either backend. A single image needs `planar`.
    distances : float or sequence of float
        In the volume's unit.
    levels : sequence of float
        2 to 64 ascending grey values. A value between two levels is divided linearly between them.
    %(planar)s
    %(blur)s
    %(tiling)s

    Returns
    -------
    array of shape (distances, levels, levels)
        Symmetric in the levels, on the volume's backend.

    Examples
    --------
    >>> volume = gi.Volume(np.random.default_rng(0).random((8, 8, 8)), voxel_size=(1, 1, 1))
    >>> gi.haar.co_occurrence(volume, distances=[2, 4], levels=[0, 0.5, 1]).shape
    (2, 3, 3)
    """
    lengths = validate_lengths(distances, "distances")
    level_values = _validate_levels(levels)
    level_count = len(level_values)
    if tile_voxels is None:
        tile_voxels = _TILE_VOXELS_FOR_ALL_LEVELS // level_count
    sensors = [Sensor(compute_level_membership(level_values, index)) for index in range(level_count)]
    pairs = list(itertools.combinations_with_replacement(sensors, 2))
    upper_triangle = integrate_by_spectrum(
        volume,
        pairs,
        lengths,
        sigma=resolve_blur(volume, blur, planar=planar),
        planar=planar,
        integrator=Integrator(backend=backend, tile_voxels=tile_voxels),
    )
    pair_indices = np.zeros((level_count, level_count), int)
    pair_indices[np.triu_indices(level_count)] = range(len(pairs))
    return upper_triangle.T[:, volume.backend.transfer_array(np.maximum(pair_indices, pair_indices.T))]


@dataclass(frozen=True, eq=False)
class SelectedKernels:
    """The two-point kernels that `select_kernels` chose, best first.

    Parameters
    ----------
    distance : array of shape (kernels,)
        Each kernel's index into the distances of the distributions.
    table : array of shape (kernels, levels, levels)
        Each kernel's function f(v₁, v₂) at the levels.
    ratio : array of shape (kernels,)
        Each kernel's Fisher ratio: the variance between classes over that within them.

    Examples
    --------
    >>> kernels = gi.haar.SelectedKernels(distance=np.array([1]), table=np.eye(2)[None], ratio=np.array([1.0]))
    >>> kernels.invariants(np.arange(8.0).reshape(2, 2, 2))
    array([11.])
    """

    distance: IntArray
    table: FloatArray
    ratio: FloatArray

    def invariants(self, distributions: FloatArray) -> FloatArray:
        """Evaluate the kernels.

        Parameters
        ----------
        distributions : array of shape (..., distances, levels, levels)
            From `co_occurrence`, with the distances and levels of the selection, on either backend.

        Returns
        -------
        array of shape (..., kernels)
            Each kernel's Haar integral.
        """
        backend = get_backend(distributions)
        at_kernel_distances = distributions[..., backend.transfer_array(self.distance), :, :]
        invariants: FloatArray = (at_kernel_distances * backend.transfer_array(self.table)).sum(axis=(-2, -1))
        return invariants


def _fit_discriminant(features: FloatArray, one_hot: FloatArray) -> tuple[float, FloatArray]:
    """Return the Fisher ratio and direction of centred `features` (objects, cells)."""
    from scipy import linalg

    object_count, cell_count = features.shape
    class_means = one_hot @ (one_hot.T @ features / one_hot.sum(axis=0)[:, None])  # of each object's class
    between_covariance = class_means.T @ class_means / object_count
    within_covariance = (features - class_means).T @ (features - class_means) / object_count
    ratios, directions = linalg.eigh(
        between_covariance, within_covariance + _COVARIANCE_REGULARISATION * np.eye(cell_count)
    )
    return ratios[-1], directions[:, -1]


def select_kernels(distributions: FloatArray, labels: Sequence[str], count: int = 8) -> SelectedKernels:
    """Select the two-point kernels that best separate the classes.

    Each is Fisher's discriminant at one distance, fitted to the residuals of the kernels before it.

    Parameters
    ----------
    distributions : array of shape (objects, distances, levels, levels)
        Each object's `co_occurrence`, on either backend.
    labels : sequence of str
        Each object's class.
    count : int, default 8
        The number of kernels.

    Returns
    -------
    SelectedKernels
        With host arrays.

    Examples
    --------
    >>> distributions = np.random.default_rng(0).random((20, 3, 2, 2))
    >>> distributions[:10, 2] += 5  # the classes differ at the last distance
    >>> gi.haar.select_kernels(distributions, ["a"] * 10 + ["b"] * 10, count=1).distance
    array([2])
    """
    check_classes(labels)
    values = to_host(distributions)[0].astype(float)
    if values.ndim != 4 or len(values) != len(labels):
        raise InputError(
            f"distributions must have the shape ({len(labels)}, distances, levels, levels) for these labels, "
            f"not {values.shape}."
        )
    if count < 1:
        raise InputError(f"count must be at least 1, not {count}.")
    _, class_indices = np.unique(np.asarray(labels, str), return_inverse=True)
    one_hot = np.eye(class_indices.max() + 1)[class_indices]
    centred = (values - values.mean(axis=0)).reshape(*values.shape[:2], -1).transpose(1, 0, 2)
    deviations = centred.std(axis=1, keepdims=True)
    deviations += _MIN_RELATIVE_DEVIATION * deviations.mean() + _TINY
    residuals = centred / deviations  # (distances, objects, cells)
    distance_indices = []
    tables = []
    ratios = []
    for _ in range(count):
        candidates = [_fit_discriminant(features, one_hot) for features in residuals]
        distance_index = int(np.argmax([ratio for ratio, _ in candidates]))
        ratio, direction = candidates[distance_index]
        distance_indices.append(distance_index)
        tables.append((direction / deviations[distance_index, 0]).reshape(values.shape[2:]))
        ratios.append(ratio)
        # Regress this kernel's response out of the cells at all distances.
        response = residuals[distance_index] @ direction
        residuals -= response[:, None] * (response @ residuals)[:, None] / (response @ response + _TINY)
    return SelectedKernels(distance=np.array(distance_indices), table=np.array(tables), ratio=np.array(ratios))
