"""Three-point invariants under all rotations, by spherical-harmonic band products (thesis 7.7 and 7.8)."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from gpuinvariants.docstrings import document_shared_parameters
from gpuinvariants.errors import InputError
from gpuinvariants.haar.convolution import GAUSSIAN_CUTOFF, Tile, compute_voxel_volume
from gpuinvariants.haar.integration import DEFAULT_TILE_VOXELS, Integrator
from gpuinvariants.haar.sensors import KernelFunctions, Sensor, create_sensors
from gpuinvariants.haar.validation import resolve_blur, validate_lengths
from gpuinvariants.sphere import real_harmonics
from gpuinvariants.types import Array, BackendChoice, FloatArray
from gpuinvariants.volume import Volume

_MAX_BANDS = 32
_MIN_BESSEL_ARGUMENT = 1e-12  # avoids a division by 0 at the centre


def _generate_shell_kernels(tile: Tile, radius: float, sigma: float, bands: int) -> Iterator[FloatArray]:
    """Yield each harmonic on a sphere of `radius`, smoothed by a Gaussian.

    The result is the same harmonic times a radial profile with a modified spherical Bessel function.
    """
    offsets = np.broadcast_arrays(*tile.compute_kernel_offsets())
    all_distances = np.linalg.norm(offsets, axis=0)
    in_shell = np.abs(all_distances - radius) < GAUSSIAN_CUTOFF * sigma
    distances = all_distances[in_shell]
    directions = np.stack([axis_offsets[in_shell] for axis_offsets in offsets], axis=1)
    argument = np.maximum(distances * radius / sigma**2, _MIN_BESSEL_ARGUMENT)
    gaussian = np.exp(-0.5 * ((distances - radius) / sigma) ** 2)
    gaussian = gaussian * compute_voxel_volume(tile.volume) / (2 * np.pi * sigma**2) ** 1.5
    radial_profiles = [
        gaussian * np.sqrt(np.pi / (2 * argument)) * special.ive(degree + 0.5, argument) for degree in range(bands)
    ]
    for row, harmonic in enumerate(real_harmonics(directions, bands)):
        degree = math.isqrt(row)
        kernel = np.zeros(all_distances.shape, np.float32)
        kernel[in_shell] = radial_profiles[degree] * harmonic
        yield kernel


def compute_shell_coefficients(tile: Tile, sensor: Sensor, *, radius: float, sigma: float, bands: int) -> FloatArray:
    """Return (bands², z, y, x): the harmonics of the sensor's values on a sphere about each position (eq. 7.55)."""
    kernels = _generate_shell_kernels(tile, radius, sigma, bands)
    return tile.volume.backend.xp.stack([tile.convolve(sensor, kernel) for kernel in kernels])


def compute_shell_mean(tile: Tile, sensor: Sensor, *, radius: float, sigma: float) -> FloatArray:
    """Return (z, y, x): the mean of the sensor's values on a sphere about each position."""
    mean: FloatArray = compute_shell_coefficients(tile, sensor, radius=radius, sigma=sigma, bands=1)[0]
    return mean


@document_shared_parameters
def three_point(
    volume: Volume,
    arms: ArrayLike,
    angles: ArrayLike | None = None,
    functions: KernelFunctions = None,
    *,
    bands: int = 4,
    blur: float | None = None,
    voxelwise: bool = False,
    weights: Array | None = None,
    backend: BackendChoice | None = None,
    tile_voxels: int = DEFAULT_TILE_VOXELS,
) -> FloatArray:
    """Integrate the mean over all rotations of f₁(X(0)) f₂(X(q₂)) f₃(X(q₃)) over all positions.

    Parameters
    ----------
    volume : Volume
        With several layers, on either backend.
    arms : array of shape (2,) or (pairs, 2)
        The lengths (|q₂|, |q₃|), in the volume's unit.
    angles : float or sequence of float, optional
        The angles between the arms, in radians. By default the band products are returned instead; the invariant
        for any angle is the sum over l of P_l(cos angle) times band l.
    %(kernel_functions)s
    bands : int, default 4
        The number of harmonic degrees, from 1 to 32. Fewer bands blur the angle, and stay invariant.
    %(blur)s
    %(integration)s
    %(tiling)s

    Returns
    -------
    array of shape (pairs, angles) or (pairs, bands)
        On the volume's backend. With `voxelwise`, the axes (z, y, x) follow.

    Examples
    --------
    >>> volume = gi.Volume(np.ones((8, 8, 8)), voxel_size=(1, 1, 1))
    >>> gi.haar.three_point(volume, arms=(2, 3), angles=[0.5, 1.5, 2.5], bands=3).shape
    (1, 3)
    """
    integrator = Integrator(voxelwise=voxelwise, weights=weights, backend=backend, tile_voxels=tile_voxels)
    arm_lengths = validate_lengths(arms, "arms")
    if arm_lengths.shape[-1] != 2:
        raise InputError(f"arms must be a pair of lengths, or a list of pairs, not {arms!r}.")
    if not 0 < bands <= _MAX_BANDS:
        raise InputError(f"bands must be from 1 to {_MAX_BANDS}, not {bands}.")
    arm_pairs = arm_lengths.reshape(-1, 2).tolist()
    sigma = resolve_blur(volume, blur, planar=False)
    centre_sensor, *arm_sensors = create_sensors(functions, point_count=3)
    if angles is None:
        band_weights = np.eye(bands)
    else:
        band_weights = special.eval_legendre(np.arange(bands), np.cos(np.atleast_1d(angles))[:, None])

    def generate_maps(tile: Tile) -> Iterator[FloatArray]:
        tile_backend = tile.volume.backend
        tile_band_weights = tile_backend.transfer_array(band_weights.astype(np.float32))
        centre_values = compute_shell_mean(tile, centre_sensor, radius=0, sigma=sigma)
        coefficients: dict[tuple[Sensor, float], FloatArray] = {}
        for arm_pair in arm_pairs:
            shells = list(zip(arm_sensors, arm_pair, strict=True))
            # Reuse the shells that the previous pair shares with this one, and free the others.
            coefficients = {shell: coefficients[shell] for shell in shells if shell in coefficients}
            for sensor, radius in shells:
                if (sensor, radius) not in coefficients:
                    coefficients[sensor, radius] = compute_shell_coefficients(
                        tile, sensor, radius=radius, sigma=sigma, bands=bands
                    ).reshape(bands**2, -1)
            products = tile_backend.ops.compute_band_products(coefficients[shells[0]], coefficients[shells[1]])
            yield from (tile_band_weights @ products).reshape(-1, *tile.output_shape) * centre_values

    cutoff = GAUSSIAN_CUTOFF * sigma
    kernel_extent = [float(arm_lengths.max()) + cutoff] * 3
    result = integrator.integrate(volume, generate_maps, kernel_extent=kernel_extent, margin=[cutoff] * 3)
    return result.reshape(len(arm_pairs), len(band_weights), *result.shape[1:])
