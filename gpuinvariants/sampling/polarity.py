"""Whether a confocal volume shows dark objects in a bright medium, as with a dye that the objects exclude."""

import math

import numpy as np

from gpuinvariants.backend import to_host
from gpuinvariants.types import Array

_SAMPLE_SIZE = 50_000
_BACKGROUND_QUANTILE = 0.3  # dark objects may fill up to this fraction
_MIN_ASYMMETRY = 3


def has_dark_objects(grey: Array) -> bool:
    """Return whether most of a binned or smoothed (z, y, x) array is near its maximum, and far from its minimum."""
    stride = math.ceil(math.cbrt(grey.size / _SAMPLE_SIZE))
    (sample,) = to_host(grey[::stride, ::stride, ::stride].copy())
    background = float(np.quantile(sample, _BACKGROUND_QUANTILE))
    return background - float(grey.min()) > _MIN_ASYMMETRY * (float(grey.max()) - background)
