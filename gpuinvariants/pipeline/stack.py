"""One stack, from its file to a `StackResult`."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from gpuinvariants.backend import Backend
from gpuinvariants.io.images import ImageFile, open_image
from gpuinvariants.model import Model
from gpuinvariants.pipeline.fields import Field
from gpuinvariants.pipeline.mask_analysis import analyze_masks
from gpuinvariants.pipeline.plan import StackPlan, plan_stack
from gpuinvariants.pipeline.results import StackResult, TileResult
from gpuinvariants.pipeline.settings import Analysis
from gpuinvariants.pipeline.tile_analysis import analyze_tiles
from gpuinvariants.types import FloatArray, IntArray

logger = logging.getLogger(__name__)


def _stream_tiles(plan: StackPlan, analysis: Analysis, backend: Backend, render_overview: bool) -> Iterator[TileResult]:
    field = plan.field
    with open_image(field.paths, field.reading) as image:
        if field.masks:
            yield from analyze_masks(image, field.masks, plan, analysis, backend, render_overview)
        else:
            yield from analyze_tiles(image, plan, analysis, backend, render_overview)


def _convert_gaps(gaps: IntArray, plan: StackPlan) -> FloatArray:
    """Return rectangles of pixels in the particles' coordinates, with the margin that the field's edge has too."""
    rectangles: FloatArray = (gaps - 0.5) * np.tile(plan.header.spacing[1:], 2)
    return rectangles + plan.radius[1] * np.array([-1, -1, 1, 1])


def resolve_field_unit(field: Field, image: ImageFile, model: Model | None) -> tuple[Field, ImageFile]:
    """Read an `image` without a pixel size in pixels, if the model's detector was trained on such images."""
    if model and model.detector and model.in_pixels and image.voxel_size[2] is None:
        reading = replace(field.reading, pixels=True)
        return replace(field, reading=reading), replace(image, reading=reading)
    return field, image


def analyze_field(field: Field, analysis: Analysis, backend: Backend, render_overview: bool) -> StackResult:
    """Analyse a stack of one tile now. Tiled stacks and label images are computed as `tiles` is iterated."""
    tiles: Iterable[TileResult]
    with open_image(field.paths, field.reading) as opened_image:
        field, image = resolve_field_unit(field, opened_image, analysis.model)
        image.warn_about_unselected_dimensions()
        plan = plan_stack(image, field, analysis)
        gaps = _convert_gaps(image.gaps, plan)
        if len(plan.tiles) == 1:
            tiles = list(analyze_tiles(image, plan, analysis, backend, render_overview))
        else:
            tiles = _stream_tiles(plan, analysis, backend, render_overview)
    if not plan.counting_area:
        logger.warning("%s is narrower than twice the largest radius, so none of its particles is counted.", field.name)
    return StackResult(
        shape=plan.header.shape,
        voxel_size=plan.header.voxel_size,
        area_mm2=plan.area_mm2,
        gaps=gaps,
        radius=plan.radius,
        unit=plan.header.unit,
        backend=backend.name,
        tiles=tiles,
    )
