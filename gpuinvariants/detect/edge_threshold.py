"""The gradient above which a pixel is an edge. It is independent of the image's dtype and brightness."""

import numpy as np

from gpuinvariants.backend import get_backend
from gpuinvariants.types import FloatArray, IntArray

# A histogram bins squared gradients by the top 12 bits of their float32 representation.
HISTOGRAM_BIN_COUNT = 4096
HISTOGRAM_BIT_SHIFT = 19
_LAST_FINITE_BIN = 4079

_NOISE_QUANTILE = 0.1
_PEAK_QUANTILE = 0.999


def _build_bin_lower_bounds() -> FloatArray:
    bins = np.minimum(np.arange(HISTOGRAM_BIN_COUNT, dtype=np.int32), _LAST_FINITE_BIN)
    lower_bounds: FloatArray = (bins << HISTOGRAM_BIT_SHIFT).view(np.float32)
    return lower_bounds


def compute_edge_threshold(histogram: IntArray, *, noise_factor: float, peak_fraction: float) -> FloatArray:
    """Return (1,): the square of the larger of `noise_factor` × the noise and `peak_fraction` × the peak gradient."""
    backend = get_backend(histogram)
    lower_bounds = backend.get_constant(_build_bin_lower_bounds)
    cumulative_counts = backend.xp.cumsum(histogram)

    def get_quantile(quantile: float) -> FloatArray:
        bin_index: IntArray = (cumulative_counts < cumulative_counts[-1:] * quantile).sum(keepdims=True)
        return lower_bounds[bin_index]

    return backend.xp.maximum(
        get_quantile(_NOISE_QUANTILE) * np.float32(noise_factor**2),
        get_quantile(_PEAK_QUANTILE) * np.float32(peak_fraction**2),
    )
