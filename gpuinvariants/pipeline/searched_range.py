"""Whether the radius range of a search covered the grains that a model knows."""

from gpuinvariants.defaults import MAX_RADIUS_FACTOR, MIN_RADIUS_FACTOR
from gpuinvariants.model import Model
from gpuinvariants.types import RadiusRange

_DESCRIPTION_PREFIX = "radii from"
_TOLERANCE = 1.1
"""The factor by which a grain can lie outside the range that was searched, and still be found."""


def is_unsearched_radii_flag(flag: str) -> bool:
    """Test for a sample's flag that `describe_unsearched_radii` made, which applies to its model alone."""
    return flag.startswith(_DESCRIPTION_PREFIX)


def describe_unsearched_radii(model: Model, searched_range: RadiusRange) -> str | None:
    """Return a clause that names both ranges, or None if `searched_range` covers the model's training grains."""
    min_radius = model.radius[0] / MIN_RADIUS_FACTOR
    max_radius = model.radius[1] / MAX_RADIUS_FACTOR
    if searched_range[0] <= min_radius * _TOLERANCE and searched_range[1] >= max_radius / _TOLERANCE:
        return None
    return (
        f"{_DESCRIPTION_PREFIX} {searched_range[0]:.4g} to {searched_range[1]:.4g} were searched, "
        f"but the model's grains have radii from {min_radius:.4g} to {max_radius:.4g}"
    )
