"""Two-point invariants (thesis 7.4), through the power spectrum or by convolution."""

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from gpuinvariants.backend import get_backend
from gpuinvariants.docstrings import document_shared_parameters
from gpuinvariants.errors import InputError, validate_choice
from gpuinvariants.haar.convolution import (
    APERTURE,
    GAUSSIAN_CUTOFF,
    Tile,
    compute_max_span,
    compute_point_sigmas,
    compute_spectrum,
    get_fast_fft_length,
)
from gpuinvariants.haar.integration import DEFAULT_TILE_VOXELS, Integrator
from gpuinvariants.haar.planar import Ring, compute_ring_coefficients
from gpuinvariants.haar.scales import rescaled
from gpuinvariants.haar.sensors import KernelFunctions, Sensor, create_sensors, power
from gpuinvariants.haar.three_point import compute_shell_mean
from gpuinvariants.haar.validation import resolve_blur, validate_lengths, validate_result
from gpuinvariants.types import Array, BackendChoice, FloatArray, IntArray
from gpuinvariants.volume import Volume

type TwoPointMethod = Literal["spectrum", "convolution"]
type SensorPair = tuple[Sensor, ...]
type Grid = tuple[tuple[int, ...], tuple[float, ...], bool]
"""An FFT's shape, its voxel size, and whether the rotations are planar."""

_WAVENUMBER_BIN_COUNT = 2**13
# The product of two points' Gaussians is √2 times as wide as one.
_PAIR_CUTOFF = math.sqrt(2) * GAUSSIAN_CUTOFF

_THESIS_SCALE_COUNT = 7
_THESIS_DISTANCE = 2  # voxels of the scale
_THESIS_VOXEL_COUNT = 128**3
_MIN_RELATIVE_VARIANCE = 1e-6  # of the mean square
_MIN_RESCALING_SIGMA = 0.701  # voxels; `APERTURE` with a tolerance, so that rounding does not resample scale 1:1


class _WavenumberBins(NamedTuple):
    """The frequencies in one octant of a spectrum, grouped by |k|. Empty bins are omitted."""

    sort_order: IntArray
    last_indices: IntArray
    """The index of each bin's last frequency in `sort_order`."""
    mean_wavenumbers: FloatArray


@functools.lru_cache(maxsize=32)
def _compute_wavenumber_bins(grid: Grid) -> _WavenumberBins:
    fft_shape, spacing, planar = grid
    z, y, x = (2 * np.pi * np.fft.rfftfreq(length, step) for length, step in zip(fft_shape, spacing, strict=True))
    if planar:
        z = np.zeros_like(z)
    wavenumbers = np.sqrt(z[:, None, None] ** 2 + y[:, None] ** 2 + x**2).ravel()
    # The factor 1 + 1e-7 moves wavenumbers off the bin edges, where rounding would split equal ones.
    bins_per_wavenumber = _WAVENUMBER_BIN_COUNT / (wavenumbers.max() or 1) * (1 + 1e-7)
    bin_indices = np.rint(wavenumbers * bins_per_wavenumber).astype(np.uint16)
    counts = np.bincount(bin_indices)
    is_used = counts > 0
    return _WavenumberBins(
        sort_order=np.argsort(bin_indices, kind="stable"),
        last_indices=np.cumsum(counts[is_used]) - 1,
        mean_wavenumbers=np.bincount(bin_indices, wavenumbers)[is_used] / counts[is_used],
    )


def _get_sort_order(grid: Grid) -> IntArray:
    return _compute_wavenumber_bins(grid).sort_order


def _get_last_indices(grid: Grid) -> IntArray:
    return _compute_wavenumber_bins(grid).last_indices


def _fold_frequencies(values: FloatArray, axis: int, length: int) -> FloatArray:
    """Add each frequency -k to k along `axis`, in place, and return the view of k ≥ 0."""
    values = values.swapaxes(axis, 0)
    non_negative = values[: length // 2 + 1]
    non_negative[1 : (length + 1) // 2] += values[: length // 2 : -1]
    return non_negative.swapaxes(0, axis)


def compute_correlations(first: Array, second: Array, grid: Grid, distances: FloatArray, sigma: float) -> FloatArray:
    """Return (..., distances): the cross-correlation of two images, averaged over rotations (eq. 7.16).

    `first` and `second` are their spectra from `compute_spectrum`, and `sigma` is the blur of each point.
    """
    backend = get_backend(first)
    fft_shape, spacing, planar = grid
    cross_power = first.real * second.real
    cross_power += first.imag * second.imag
    if planar and fft_shape[0] > 1:
        z_exponents = 2 * np.pi * APERTURE * np.fft.fftfreq(fft_shape[0])[:, None, None]
        cross_power *= backend.transfer_array(np.exp(-(z_exponents**2)).astype(np.float32))
    cross_power = _fold_frequencies(cross_power, -3, fft_shape[0])
    cross_power = _fold_frequencies(cross_power, -2, fft_shape[1])
    cross_power[..., 1 : (fft_shape[2] + 1) // 2] *= 2  # the real FFT omits the negative frequencies along x

    sort_order = backend.get_constant(_get_sort_order, grid)
    sorted_power = cross_power.reshape(*cross_power.shape[:-3], -1).take(sort_order, axis=-1)
    running_sums = backend.xp.cumsum(sorted_power, axis=-1, dtype=np.float64)
    bin_running_sums = running_sums.take(backend.get_constant(_get_last_indices, grid), axis=-1)

    wavenumbers = _compute_wavenumber_bins(grid).mean_wavenumbers[:, None]
    # The Fourier transform of a circle or a sphere of each distance, times that of both points' Gaussians.
    shell_transforms = special.j0(wavenumbers * distances) if planar else np.sinc(wavenumbers * distances / np.pi)
    transfer_function = shell_transforms * np.exp(-((sigma * wavenumbers) ** 2))
    voxel_volume = math.prod(spacing[1:] if fft_shape[0] == 1 else spacing)
    normalisation = voxel_volume / math.prod(fft_shape)
    # Summation by parts: differencing the weights is equivalent to differencing the running sums.
    bin_weights = -normalisation * np.diff(transfer_function, axis=0, append=0)
    correlations: FloatArray = bin_running_sums @ backend.transfer_array(bin_weights)
    return correlations


def _compute_tile_correlations(
    tile: Tile,
    pairs: Sequence[SensorPair],
    distances: FloatArray,
    *,
    sigma: float,
    planar: bool,
    kernel_extent: FloatArray,
) -> FloatArray:
    """Return (pairs, distances) for the point pairs whose first point lies in the tile's `output_box`."""
    xp = tile.volume.backend.xp
    spacing = tile.volume.spacing
    boxes = list(zip(tile.output_box, tile.input_box, strict=True))
    # The sinc is the spectrum of the entire sphere, so the padding is not clipped to a thin volume as the tile's is.
    paddings = np.ceil(kernel_extent / spacing).astype(int).tolist()
    fft_shape = tuple(
        get_fast_fft_length(padding + compute_max_span(outputs, inputs))
        for padding, (outputs, inputs) in zip(paddings, boxes, strict=True)
    )
    output_region = tuple(slice(outputs.start - inputs.start, outputs.stop - inputs.start) for outputs, inputs in boxes)
    has_halo = tile.output_box != tile.input_box

    @functools.cache
    def get_spectrum(sensor: Sensor, *, zero_halo: bool) -> Array:
        values = sensor.read(tile.volume)
        if zero_halo:
            output_values = values[output_region]
            values = xp.zeros_like(values)
            values[output_region] = output_values
        return compute_spectrum(values, fft_shape)

    correlations = []
    for first_sensor, second_sensor in pairs:
        first = get_spectrum(first_sensor, zero_halo=has_halo)
        second = get_spectrum(second_sensor, zero_halo=False)
        correlations.append(compute_correlations(first, second, (fft_shape, spacing, planar), distances, sigma))
    return xp.stack(correlations)


def integrate_by_spectrum(
    volume: Volume,
    pairs: Sequence[SensorPair],
    distances: FloatArray,
    *,
    sigma: float,
    planar: bool,
    integrator: Integrator,
) -> FloatArray:
    """Return (pairs, distances). Each sensor's spectrum is computed once per tile, however many pairs use it."""
    cutoff = _PAIR_CUTOFF * sigma
    side_lengths = np.array(volume.shape) * volume.spacing
    diagonal = math.hypot(*(side_lengths[1:] if planar else side_lengths))
    # Longer distances give 0. Computing them as distance 0 and masking them keeps the FFT small.
    fits_volume = distances < cutoff + diagonal
    kernel_extent = np.full(3, distances.max(initial=0, where=fits_volume) + cutoff)
    if planar:
        kernel_extent[0] = 0 if volume.is_planar else _PAIR_CUTOFF * APERTURE * volume.spacing[0]
    with np.errstate(all="ignore"):
        tile_results = (
            _compute_tile_correlations(
                tile, pairs, distances * fits_volume, sigma=sigma, planar=planar, kernel_extent=kernel_extent
            )
            for tile in integrator.iterate_tiles(volume, kernel_extent)
        )
        total = functools.reduce(operator.add, map(volume.backend.transfer_array, tile_results))
        return validate_result(total * volume.backend.transfer_array(fits_volume), volume)


def _integrate_by_convolution(
    volume: Volume, pair: SensorPair, distances: FloatArray, *, sigma: float, planar: bool, integrator: Integrator
) -> FloatArray:
    def compute_mean(tile: Tile, sensor: Sensor, radius: float) -> FloatArray:
        if not planar:
            return compute_shell_mean(tile, sensor, radius=radius, sigma=sigma)
        mean: FloatArray = compute_ring_coefficients(tile, Ring(sensor, 0, radius), sigma=sigma, terms=1)[0]
        return mean

    def generate_maps(tile: Tile) -> Iterator[FloatArray]:
        centre_sensor, shell_sensor = pair
        centre_values = compute_mean(tile, centre_sensor, 0)
        for distance in distances:
            yield centre_values * compute_mean(tile, shell_sensor, distance)

    cutoffs = np.array(compute_point_sigmas(volume, sigma, planar=planar)) * GAUSSIAN_CUTOFF
    kernel_extent = cutoffs + distances.max() * np.array([0 if planar else 1, 1, 1])
    return integrator.integrate(volume, generate_maps, kernel_extent=kernel_extent, margin=cutoffs)


@document_shared_parameters
def two_point(
    volume: Volume,
    distances: ArrayLike,
    functions: KernelFunctions = None,
    *,
    scales: ArrayLike | None = None,
    planar: bool = False,
    method: TwoPointMethod = "spectrum",
    blur: float | None = None,
    voxelwise: bool = False,
    weights: Array | None = None,
    backend: BackendChoice | None = None,
    tile_voxels: int = DEFAULT_TILE_VOXELS,
) -> FloatArray:
    """Integrate the mean over rotations of f₁(X(0)) f₂(X(q)) over all positions.

    Parameters
    ----------
    volume : Volume
        On either backend. A single image needs `planar`.
    distances : float or sequence of float
        The lengths |q|, in the volume's unit. A distance beyond the volume gives 0.
    %(kernel_functions)s
    scales : sequence of float, optional
        Repeat the integral on the volume smoothed by each of these sigmas, with 0 for no smoothing. It cannot be
        combined with `voxelwise` or `weights`.
    %(planar)s
    method : {"spectrum", "convolution"}, default "spectrum"
        Both give the same values. "spectrum" costs the same for any number of distances; `voxelwise` and `weights`
        always use "convolution".
    %(blur)s
    %(integration)s
    %(tiling)s

    Returns
    -------
    array of shape (distances,) or (scales, distances)
        On the volume's backend. With `voxelwise`, the axes (z, y, x) follow.

    Examples
    --------
    >>> volume = gi.Volume(np.ones((10, 10, 10)), voxel_size=(1, 1, 1))
    >>> gi.haar.two_point(volume, distances=[2, 5, 50], functions=(None, gi.haar.power(0.5))).round(-1)
    array([680., 390.,   0.])
    """
    integrator = Integrator(voxelwise=voxelwise, weights=weights, backend=backend, tile_voxels=tile_voxels)
    lengths = validate_lengths(distances, "distances")
    pair = create_sensors(functions, point_count=2)
    validate_choice(method, get_args(TwoPointMethod.__value__), "method")

    def integrate(scaled_volume: Volume) -> FloatArray:
        sigma = resolve_blur(scaled_volume, blur, planar=planar)
        if method == "convolution" or integrator.needs_voxel_values:
            return _integrate_by_convolution(
                scaled_volume, pair, lengths, sigma=sigma, planar=planar, integrator=integrator
            )
        invariants: FloatArray = integrate_by_spectrum(
            scaled_volume, [pair], lengths, sigma=sigma, planar=planar, integrator=integrator
        )[0]
        return invariants

    if scales is None:
        return integrate(volume)
    if integrator.needs_voxel_values:
        raise InputError("scales resample the volume, so they cannot be combined with voxelwise or weights. Use blur.")
    scaled_volumes = (rescaled(volume, scale) if scale else volume for scale in validate_lengths(scales, "scales"))
    return volume.backend.xp.stack([integrate(scaled_volume) for scaled_volume in scaled_volumes])


def _compute_padded_deviation(grey: FloatArray, relative_voxel_volume: float) -> float:
    """Return the standard deviation of `grey` as if it were padded with zeros to 128³ unit voxels, or 1 if it is 0."""
    xp = get_backend(grey).xp
    unit_voxel_count = max(_THESIS_VOXEL_COUNT, grey.size * relative_voxel_volume)
    grey_sum = float(grey.sum(axis=2).sum(dtype=np.float64))
    square_sum = float(xp.einsum("zyx,zyx->zy", grey, grey).sum(dtype=np.float64))
    mean = grey_sum * relative_voxel_volume / unit_voxel_count
    mean_square = square_sum * relative_voxel_volume / unit_voxel_count
    return math.sqrt(max(mean_square - mean**2, _MIN_RELATIVE_VARIANCE * mean_square)) or 1.0


@document_shared_parameters
def thesis_invariants(
    volume: Volume,
    *,
    unit: float | None = None,
    backend: BackendChoice | None = None,
    tile_voxels: int = DEFAULT_TILE_VOXELS,
) -> FloatArray:
    """Compute the 14 invariants of thesis 10.2.1: X(0) X(q) and √X(0) √X(q) with |q| = 2 voxels, at 7 scales.

    Parameters
    ----------
    volume : Volume
        One object on a background of 0, on either backend. It is normalised to unit variance as if padded to 128³.
    unit : float, optional
        The voxel side of scale 1:1, in the volume's unit. By default the volume's coarsest.
    %(tiling)s

    Returns
    -------
    array of shape (14,)
        The two invariants of scale 1:1, then those of 1:2, and so on to 1:64, on the volume's backend.

    Examples
    --------
    >>> gi.haar.thesis_invariants(gi.Volume(np.ones((10, 10, 10)), voxel_size=(1, 1, 1))).shape
    (14,)
    """
    integrator = Integrator(backend=backend, tile_voxels=tile_voxels)
    if unit is None:
        unit = max(volume.spacing)
    elif not 0 < unit < math.inf:
        raise InputError(f"unit must be a positive length, not {unit}.")
    grey = Sensor().read(volume)
    deviation = _compute_padded_deviation(grey, relative_voxel_volume=math.prod(volume.spacing) / unit**3)
    root_sensor = Sensor(power(0.5))
    pairs = [(Sensor(), Sensor()), (root_sensor, root_sensor)]
    scaled_volume = replace(volume, data=grey, rgb=False, channel=None)
    invariants = []
    for scale_index in range(_THESIS_SCALE_COUNT):
        voxel_side = unit * 2**scale_index
        if APERTURE * voxel_side > _MIN_RESCALING_SIGMA * max(scaled_volume.spacing):
            scaled_volume = rescaled(scaled_volume, APERTURE * voxel_side)
        integrals = integrate_by_spectrum(
            scaled_volume,
            pairs,
            np.array([_THESIS_DISTANCE * voxel_side]),
            sigma=resolve_blur(scaled_volume, None, planar=False),
            planar=False,
            integrator=integrator,
        )
        invariants.append(integrals[0] / (deviation**2 * voxel_side**3))
        invariants.append(integrals[1] / (deviation * voxel_side**3))
    return volume.backend.xp.concatenate(invariants)
