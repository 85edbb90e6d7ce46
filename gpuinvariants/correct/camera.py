"""Conversion of grey values to photon counts (thesis 2.4)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gpuinvariants.backend import to_host
from gpuinvariants.correct.recordings import validate_recordings
from gpuinvariants.errors import InputError
from gpuinvariants.types import FloatArray
from gpuinvariants.volume import Volume

_MAX_SAMPLED_VOXELS = 2**21
_MAX_BIN_COUNT = 64
_MIN_BIN_COUNT = 4
_MAX_CLIPPED_FRACTION = 0.002  # of a bin's voxels
_MIN_GREY_RANGE = 8  # in standard errors of a voxel's mean


def _measure_transfer_curve(repeats: Sequence[Volume]) -> tuple[FloatArray, FloatArray]:
    """Return the mean and the temporal variance of each unclipped bin of voxels with similar grey values."""
    xp = repeats[0].backend.xp
    stride = math.ceil(repeats[0].data.size / _MAX_SAMPLED_VOXELS)
    frames = xp.stack([repeat.data.reshape(-1)[::stride] for repeat in repeats]).astype(np.float64)
    is_clipped = (frames.max(axis=0) >= frames.max()) | (frames.min(axis=0) <= frames.min())
    frames *= (frames.mean() / xp.maximum(frames.mean(axis=1), 1e-30))[:, None]  # compensates for lamp flicker
    means, variances, is_clipped = to_host(frames.mean(axis=0), frames.var(axis=0, ddof=1), is_clipped)

    bins = np.array_split(np.argsort(means), min(_MAX_BIN_COUNT, len(means)))
    unclipped_bins = [indices for indices in bins if is_clipped[indices].mean() < _MAX_CLIPPED_FRACTION]
    bin_means = np.array([means[indices].mean() for indices in unclipped_bins])
    bin_variances = np.array([variances[indices].mean() for indices in unclipped_bins])
    return bin_means, bin_variances


@dataclass(frozen=True)
class Camera:
    """A linear sensor, whose photon count is `gain` × (grey value − `offset`).

    Parameters
    ----------
    gain : float
        Photons per grey level.
    offset : float, default 0
        The grey value without light.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> light = np.linspace(100, 5000, 200 * 200).reshape(200, 200)
    >>> repeats = [gi.Volume(rng.poisson(light) / 2.5 + 100) for _ in range(8)]
    >>> camera = gi.Camera.calibrated(repeats)
    >>> round(camera.gain, 1)
    2.5
    """

    gain: float
    offset: float = 0.0

    @classmethod
    def calibrated(cls, repeats: Sequence[Volume], dark: Volume | None = None, excess: float = 1.0) -> Self:
        """Calibrate a camera from the growth of the noise variance with the mean grey value (thesis eq. 2.20).

        Parameters
        ----------
        repeats : sequence of Volume
            At least two recordings of one static scene with many grey values.
        dark : Volume, optional
            A recording without light, whose mean is the offset. Without it, the offset is the grey value at which
            the variance would reach 0, which read noise lowers.
        excess : float, default 1
            The excess noise factor α²(1 + q²) of eq. 2.13: 1 for a camera, about 1.44 for a photomultiplier.

        Returns
        -------
        Camera
            The fitted gain and offset.
        """
        validate_recordings(repeats, "repeats (--camera-from)", min_count=2)
        if not 0 < excess < math.inf:
            raise InputError(f"excess must be a positive factor, not {excess}.")
        means, variances = _measure_transfer_curve(repeats)
        if (
            len(means) < _MIN_BIN_COUNT
            or not variances.min() > 0
            or np.ptp(means) < _MIN_GREY_RANGE * np.sqrt(variances.mean() / len(repeats))
        ):
            raise InputError(
                f"{repeats[0].name} and its repeats have too few unsaturated grey values, or no noise. "
                "Record a static scene with dark and bright parts several times."
            )
        slope, intercept = np.polyfit(means, variances, 1, w=1 / variances)
        if slope <= 0:
            raise InputError(f"The noise of {repeats[0].name} does not grow with its brightness. Use raw recordings.")
        offset = -intercept / slope if dark is None else dark.data.mean()
        return cls(gain=float(excess / slope), offset=float(offset))

    def photons(self, volume: Volume) -> Volume:
        """Convert grey values to photon counts.

        Parameters
        ----------
        volume : Volume
            A recording from this camera.

        Returns
        -------
        Volume
            Photon counts, as float32.
        """
        return replace(volume, data=(volume.data.astype(np.float32) - np.float32(self.offset)) * np.float32(self.gain))
