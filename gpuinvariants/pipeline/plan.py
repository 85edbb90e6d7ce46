"""The checks and decisions that precede the computation of a stack. They read only its header."""

import math
from dataclasses import dataclass

import numpy as np

from gpuinvariants.detect.voting import get_bin_factors
from gpuinvariants.errors import InputError
from gpuinvariants.io.images import ImageFile
from gpuinvariants.pipeline import stages
from gpuinvariants.pipeline.fields import Field
from gpuinvariants.pipeline.settings import Analysis
from gpuinvariants.pipeline.tiling import TileBounds, split_into_tiles
from gpuinvariants.types import BoolArray, FloatArray, RadiusRange
from gpuinvariants.volume import Volume

NO_RADIUS_RANGE: RadiusRange = (0, 0)
"""For a label image without a radius range. All of its objects are counted."""
HISTOGRAM_STRIDE = 3
"""The gradient histogram samples every third binned pixel."""
_UM2_PER_MM2 = 1e6


@dataclass(frozen=True)
class StackPlan:
    """How one stack is processed.

    Particles are counted in the counting frame: the field without a margin of the maximum radius.
    """

    field: Field
    header: Volume
    """The stack without its pixels."""
    radius: RadiusRange
    tiles: list[TileBounds]
    """Empty for a label image, which is split by its objects."""

    @property
    def counting_area(self) -> float:
        """The area of the counting frame, in the square of the header's unit."""
        extents = (count * size for count, size in zip(self.header.shape[1:], self.header.spacing[1:], strict=True))
        return math.prod(max(extent - 2 * self.radius[1], 0) for extent in extents)

    @property
    def area_mm2(self) -> float | None:
        """The area of the counting frame in mm², or None without a pixel size."""
        _, dy, dx = self.header.voxel_size
        if dy is None or dx is None:
            return None
        return self.counting_area * (dx**2 if self.header.in_pixels else 1) / _UM2_PER_MM2

    def is_in_counting_frame(self, centres: FloatArray) -> BoolArray:
        """Test (n, 3) centres in the field's coordinates."""
        spacing = np.array(self.header.spacing[1:])
        corner_offsets = centres[:, 1:] + spacing / 2
        edge_distances = np.minimum(corner_offsets, self.header.shape[1:] * spacing - corner_offsets)
        return np.asarray((edge_distances >= self.radius[1]).all(axis=1))


def _check_header(header: Volume, analysis: Analysis) -> None:
    if analysis.model:
        analysis.model.check_volume(header)
    header.spacing  # noqa: B018 (raises for a missing voxel size, which is reported before any other setting)
    stages.resolve_mode(header, analysis.mode)
    if analysis.flat_field:
        analysis.flat_field.check_shape(header)
    if analysis.air_per_mm2 and header.in_pixels and None in header.voxel_size[1:]:
        raise InputError(
            f"{header.name} has no pixel size, so air_per_mm2 (--air-per-mm2) gives no air volume. "
            "Set voxel_size (--voxel-size Z,Y,X) in micrometres."
        )


def _resolve_radius_range(header: Volume, analysis: Analysis, has_masks: bool) -> RadiusRange:
    radius = analysis.resolved_radius
    if radius is not None:
        return stages.validate_radius_range(header, radius)
    if has_masks and not analysis.background:
        return NO_RADIUS_RANGE
    raise InputError("The particles' size is unknown. Set radius (--radius MIN,MAX) or model (--model).")


def _get_tile_alignment(header: Volume, radius: RadiusRange, analysis: Analysis) -> tuple[int, int]:
    if detector := analysis.learned_detector:
        return detector.settings.get_tile_alignment(header)
    # Tiles start on the gradient histogram's sampling grid, so that their histograms sum to the field's.
    bin_y, bin_x = get_bin_factors(header, radius[0], analysis.resolved_mode)
    return HISTOGRAM_STRIDE * bin_y, HISTOGRAM_STRIDE * bin_x


def plan_stack(image: ImageFile, field: Field, analysis: Analysis) -> StackPlan:
    """Check that a stack can be analysed, and choose its radius range and tiles."""
    header = image.get_header()
    _check_header(header, analysis)
    radius = _resolve_radius_range(header, analysis, has_masks=field.masks is not None)
    if field.masks:
        return StackPlan(field, header, radius, tiles=[])
    alignment = _get_tile_alignment(header, radius, analysis)
    return StackPlan(field, header, radius, split_into_tiles(header.shape, alignment, analysis.tile_voxels))
