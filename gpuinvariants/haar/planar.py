"""Invariants of any number of points under rotation about z, by Fourier series on circles (thesis 7.5 and 7.6)."""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from gpuinvariants.docstrings import document_shared_parameters
from gpuinvariants.errors import InputError
from gpuinvariants.haar.convolution import APERTURE, GAUSSIAN_CUTOFF, Tile, compute_point_sigmas, evaluate_gaussian
from gpuinvariants.haar.integration import DEFAULT_TILE_VOXELS, Integrator
from gpuinvariants.haar.sensors import KernelFunctions, Sensor, create_sensors
from gpuinvariants.haar.validation import resolve_blur, validate_points
from gpuinvariants.types import Array, BackendChoice, FloatArray
from gpuinvariants.volume import Volume

_MAX_TERMS = 64
_CHUNK_SIZES = {"cpu": 2**16, "cuda": 2**21}  # positions; on the CPU, their values at all angles stay in cache
_TURN_WEIGHT_SAMPLE_COUNT = 4096
_RADIUS_DECIMALS = 9  # rounding lets points at the same radius share a ring

type AngleWeightFunction = Callable[[FloatArray], ArrayLike]


class Ring(NamedTuple):
    """A sensor on a circle about the z axis through each position. Lengths are in the volume's unit."""

    sensor: Sensor
    height: float
    radius: float


def _evaluate_fourier_basis(angles: FloatArray, terms: int) -> FloatArray:
    """Return (2 × terms - 1, ...): 1, then the cosines, then the sines, each with a mean square of 1."""
    phases = np.multiply.outer(np.arange(1, terms), angles)
    return np.concatenate([np.ones((1, *angles.shape)), math.sqrt(2) * np.cos(phases), math.sqrt(2) * np.sin(phases)])


def compute_ring_coefficients(tile: Tile, ring: Ring, *, sigma: float, terms: int) -> FloatArray:
    """Return (2 × terms - 1, z, y, x): the Fourier series of the sensor's values on the ring about each position."""
    z, y, x = tile.compute_kernel_offsets()
    z_spacing, y_spacing, x_spacing = tile.volume.spacing
    distances = np.hypot(y, x)
    gaussian = evaluate_gaussian((distances - ring.radius) / sigma) * y_spacing * x_spacing / (2 * np.pi * sigma**2)
    layer_weights: FloatArray | float = 1.0
    if not tile.volume.is_planar:
        layer_weights = evaluate_gaussian((z - ring.height) / (APERTURE * z_spacing))
        layer_weights = layer_weights / (APERTURE * math.sqrt(2 * math.pi))
    orders = [0, *range(1, terms), *range(1, terms)]
    coefficients = []
    for order, basis_function in zip(orders, _evaluate_fourier_basis(np.arctan2(y, x), terms), strict=True):
        radial_profile = gaussian * special.ive(order, distances * ring.radius / sigma**2)
        coefficients.append(tile.convolve(ring.sensor, radial_profile * basis_function * layer_weights))
    return tile.volume.backend.xp.stack(coefficients)


def _build_angle_quadrature(
    point_count: int, terms: int, turn_weight: AngleWeightFunction | None
) -> tuple[FloatArray, FloatArray]:
    """Return the angles and weights that give the exact weighted mean of a product of Fourier series (eq. 7.44)."""
    product_order = point_count * (terms - 1)
    # The weight function contributes up to the same order again.
    angle_count = (2 * product_order if turn_weight else product_order) + 1
    angles = np.arange(angle_count) * (2 * np.pi / angle_count)
    if turn_weight is None:
        return angles, np.full(angle_count, 1 / angle_count)
    sample_angles = (np.arange(_TURN_WEIGHT_SAMPLE_COUNT) + 0.5) * (2 * np.pi / _TURN_WEIGHT_SAMPLE_COUNT) - np.pi
    sample_weights = np.asarray(turn_weight(sample_angles), float)
    if not (sample_weights.min() >= 0 and 0 < sample_weights.sum() < math.inf):
        raise InputError(
            "turn_weight must return finite weights of 0 or more that are not all 0, "
            f"not values from {sample_weights.min()} to {sample_weights.max()}."
        )
    weight_series = _evaluate_fourier_basis(sample_angles, product_order + 1) @ sample_weights
    weights = _evaluate_fourier_basis(angles, product_order + 1).T @ weight_series
    return angles, weights / (angle_count * sample_weights.sum())


def _average_product(tile: Tile, factors: Sequence[tuple[FloatArray, FloatArray]], weights: FloatArray) -> FloatArray:
    """Return the mean over angles of a product of Fourier series, at each position.

    A factor is its basis (angles, series length) and its coefficients (series length, positions).
    """
    backend = tile.volume.backend
    angle_weights = backend.transfer_array(weights.astype(np.float32))
    chunk_size = _CHUNK_SIZES[backend.name]
    chunks = []
    for start in range(0, math.prod(tile.output_shape), chunk_size):
        values = (basis @ coefficients[:, start : start + chunk_size] for basis, coefficients in factors)
        chunks.append(angle_weights @ functools.reduce(operator.mul, values))
    return backend.xp.concatenate(chunks).reshape(tile.output_shape)


@document_shared_parameters
def n_point(
    volume: Volume,
    points: ArrayLike,
    functions: KernelFunctions = None,
    *,
    terms: int = 6,
    turn_weight: AngleWeightFunction | None = None,
    blur: float | None = None,
    voxelwise: bool = False,
    weights: Array | None = None,
    backend: BackendChoice | None = None,
    tile_voxels: int = DEFAULT_TILE_VOXELS,
) -> FloatArray:
    """Integrate the mean over rotations about z of the product of fᵢ(X(qᵢ)) over all positions.

    Parameters
    ----------
    volume : Volume
        A stack or a single image, on either backend.
    points : array of shape (n, 3) or (kernels, n, 3)
        The points qᵢ as (z, y, x), in the volume's unit. Consecutive kernels that differ only in their angles share
        all convolutions.
    %(kernel_functions)s
    terms : int, default 6
        The number of Fourier orders, from 1 to 64. Fewer terms blur the angles, and stay invariant.
    turn_weight : callable, optional
        Maps an array of angles from -π to π to their weights, for features that ignore only small rotations (thesis
        6.3.2 and 6.3.3). By default all angles have the same weight.
    %(blur)s
    %(integration)s
    %(tiling)s

    Returns
    -------
    array of shape (kernels,)
        On the volume's backend. With `voxelwise`, the axes (z, y, x) follow.

    Examples
    --------
    >>> image = gi.Volume(np.ones((16, 16)), voxel_size=(1, 1, 1))
    >>> gi.haar.n_point(image, [(0, 0, 0), (0, 0, 3), (0, 2, 1)], voxelwise=True).shape
    (1, 1, 16, 16)
    """
    integrator = Integrator(voxelwise=voxelwise, weights=weights, backend=backend, tile_voxels=tile_voxels)
    kernels = validate_points(points, volume)
    sensors = create_sensors(functions, point_count=kernels.shape[1])
    sigma = resolve_blur(volume, blur, planar=True)
    if not 0 < terms <= _MAX_TERMS:
        raise InputError(f"terms must be from 1 to {_MAX_TERMS}, not {terms}.")
    heights = kernels[..., 0]
    radii = np.hypot(kernels[..., 1], kernels[..., 2]).round(_RADIUS_DECIMALS)
    angles, angle_weights = _build_angle_quadrature(len(sensors), terms, turn_weight)

    def generate_maps(tile: Tile) -> Iterator[FloatArray]:
        coefficients: dict[Ring, FloatArray] = {}
        for kernel, point_heights, point_radii in zip(kernels, heights.tolist(), radii.tolist(), strict=True):
            rings = list(map(Ring, sensors, point_heights, point_radii))
            # Reuse the rings that the previous kernel shares with this one, and free the others.
            coefficients = {ring: coefficients[ring] for ring in rings if ring in coefficients}
            factors = []
            for ring, (_, y, x) in zip(rings, kernel, strict=True):
                ring_terms = terms if ring.radius else 1  # a point on the axis is constant in the angle
                if ring not in coefficients:
                    series = compute_ring_coefficients(tile, ring, sigma=sigma, terms=ring_terms)
                    coefficients[ring] = series.reshape(len(series), -1)
                basis = _evaluate_fourier_basis(angles + math.atan2(y, x), ring_terms).T.astype(np.float32)
                factors.append((tile.volume.backend.transfer_array(basis), coefficients[ring]))
            yield _average_product(tile, factors, angle_weights)

    cutoffs = np.array(compute_point_sigmas(volume, sigma, planar=True)) * GAUSSIAN_CUTOFF
    point_extents = np.stack([np.abs(heights), radii, radii], axis=2)
    # The product is 0 at positions from which even a kernel's innermost point cannot lie within the volume.
    margin = point_extents.min(axis=1).max(axis=0) + cutoffs
    kernel_extent = point_extents.max(axis=(0, 1)) + cutoffs
    return integrator.integrate(volume, generate_maps, kernel_extent=kernel_extent, margin=margin)
