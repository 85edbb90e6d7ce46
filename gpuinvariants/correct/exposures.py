"""Merging several exposures into one volume of high dynamic range (thesis 2.4)."""

import itertools
import logging
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpuinvariants.backend import get_backend
from gpuinvariants.correct.recordings import validate_recordings
from gpuinvariants.correct.resize import resize_array
from gpuinvariants.errors import InputError, validate_choice
from gpuinvariants.types import BLEACHING_MODELS, Bleaching, BoolArray, FloatArray
from gpuinvariants.volume import Volume

logger = logging.getLogger(__name__)

_MAX_LOCAL_MEAN_FRACTION = 0.93  # of the saturation level
_MIN_SHARED_VOXELS = 30
_BLOCK_SIZE = 4
_SMOOTHING_SIGMAS = (8, 3, 1)  # in blocks, from coarse to fine
_PRIOR_WEIGHT = 0.01  # of the mean grey value


def _find_unsaturated_voxels(image: FloatArray, saturation: float) -> BoolArray:
    """Test the local mean too, because testing noisy values alone would select those with negative noise."""
    local_mean: FloatArray = get_backend(image).import_scipy("ndimage").uniform_filter(image, (1, 1, 3, 3))
    return (image < saturation) & (local_mean < _MAX_LOCAL_MEAN_FRACTION * saturation)


def _fit_exposure_line(bright: FloatArray, dim: FloatArray, is_shared: BoolArray) -> tuple[float, float]:
    """Return the factor and intercept that map `dim` to `bright` (eq. 2.23), or zeros if there is no valid fit.

    Noise in `dim` would bias least squares towards 0. The adjacent pixel is equally bright and has independent noise,
    so it serves as an instrumental variable.
    """
    pair_mask = (is_shared[..., 1:] & is_shared[..., :-1]).astype(np.float32)
    pair_count = pair_mask.sum(dtype=np.float64)
    if not float(pair_count):
        return 0, 0

    def compute_mean(values: FloatArray) -> float:
        return float((values * pair_mask).sum(dtype=np.float64) / pair_count)

    instrument = bright[..., :-1] - np.float32(compute_mean(bright[..., :-1]))
    bright_covariance = compute_mean(instrument * bright[..., 1:])
    dim_covariance = compute_mean(instrument * dim[..., 1:])
    factor = bright_covariance / dim_covariance if dim_covariance > 0 else 0
    return factor, compute_mean(bright[..., 1:]) - factor * compute_mean(dim[..., 1:])


def _fit_local_factors(bright: FloatArray, dim: FloatArray, is_shared: BoolArray, global_factor: float) -> FloatArray:
    """Return each voxel's ratio of `bright` to `dim` (eq. 2.27), from the nearest scale that has shared voxels."""
    backend = get_backend(bright)
    xp = backend.xp
    ndimage = backend.import_scipy("ndimage")
    block_counts = [math.ceil(length / _BLOCK_SIZE) for length in bright.shape[1:]]
    bright_blocks = resize_array(bright * is_shared, block_counts)
    dim_blocks = resize_array(dim * is_shared, block_counts)

    factors = xp.full_like(bright_blocks, global_factor)
    prior_weight = _PRIOR_WEIGHT * abs(dim_blocks).mean() + np.float32(1e-20)
    for sigma in _SMOOTHING_SIGMAS:
        local_bright = xp.maximum(ndimage.gaussian_filter(bright_blocks, (0, sigma, sigma, sigma)), 0)
        local_dim = xp.maximum(ndimage.gaussian_filter(dim_blocks, (0, sigma, sigma, sigma)), 0)
        factors = (local_bright + prior_weight * factors) / (local_dim + prior_weight)
    return resize_array(factors, bright.shape[1:])


def merge_exposures(
    exposures: Sequence[Volume],
    *,
    bleaching: Bleaching = "uniform",
    saturation: float | None = None,
    offset: float = 0.0,
) -> Volume:
    """Merge exposures of one field into a volume of high dynamic range.

    The factors between exposures are measured where both are unsaturated, so they include bleaching. A voxel that is
    saturated in every exposure takes its value from the dimmest one.

    Parameters
    ----------
    exposures : sequence of Volume
        At least two recordings of the same shape, in any order.
    bleaching : {"uniform", "nonuniform"}, default "uniform"
        "uniform" fits a factor and an offset for each exposure (thesis 2.4.2), and "nonuniform" a factor for each
        voxel (2.4.3).
    saturation : float, optional
        The grey value at which the sensor saturates. By default the largest value in `exposures`.
    offset : float, default 0
        The camera's grey value without light.

    Returns
    -------
    Volume
        Grey values on the scale of the brightest exposure, as float32.

    Examples
    --------
    >>> light = np.linspace(10, 1000, 64 * 64).reshape(64, 64)
    >>> exposures = [gi.Volume(np.minimum(light * factor, 255)) for factor in (1, 0.2)]
    >>> round(float(gi.merge_exposures(exposures).grey.max()))
    1000
    """
    validate_recordings(exposures, "exposures (--exposures)", min_count=2)
    validate_choice(bleaching, BLEACHING_MODELS, "bleaching (--bleaching)")
    if saturation is not None and not saturation > offset:
        raise InputError(f"saturation must be above offset ({offset}), not {saturation}.")
    xp = exposures[0].backend.xp
    exposures = sorted(exposures, key=lambda exposure: -float(exposure.data.mean()))
    if saturation is None:
        saturation = max(float(exposure.data.max()) for exposure in exposures)
    max_signal = saturation - offset
    signals: list[FloatArray] = [exposure.data.astype(np.float32) - np.float32(offset) for exposure in exposures]
    is_unsaturated = [_find_unsaturated_voxels(signal, max_signal) for signal in signals]

    # `scale` and `shift` map the current exposure to the brightest one.
    scale: float | FloatArray = 1.0
    shift: float | FloatArray = 0.0
    weighted_sum = signals[0] * is_unsaturated[0]
    total_weight: FloatArray = is_unsaturated[0].astype(np.float32)
    for index, (bright, dim) in enumerate(itertools.pairwise(signals), 1):
        is_shared = is_unsaturated[index - 1] & is_unsaturated[index]
        factor, intercept = _fit_exposure_line(bright, dim, is_shared)
        if int(is_shared.sum()) < _MIN_SHARED_VOXELS or not factor > 0:
            raise InputError(
                f"{exposures[index - 1].name} and {exposures[index].name} have too few voxels that are well exposed "
                "in both. Record shorter exposures, with a factor of at most 10 between them."
            )
        if bleaching == "uniform":
            shift = shift + scale * intercept
            scale = scale * factor
        else:
            scale = scale * _fit_local_factors(bright, dim, is_shared, factor)
        estimate = dim * scale + shift
        weight = is_unsaturated[index].astype(np.float32) / scale  # the expected value of R² in eq. 2.21
        weighted_sum = weighted_sum + estimate * weight
        total_weight = total_weight + weight

    if saturated_count := int((signals[-1] >= max_signal).sum()):
        logger.warning(
            "%d voxels are saturated even in %s. Their values are lower limits.", saturated_count, exposures[-1].name
        )
    merged = xp.where(total_weight > 0, weighted_sum / xp.maximum(total_weight, np.float32(1e-20)), estimate)
    return replace(exposures[0], data=merged + np.float32(offset))
