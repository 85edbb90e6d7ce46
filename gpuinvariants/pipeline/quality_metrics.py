"""Metrics of a stack's recording, from its pixel statistics and its particles. pipeline/quality.py judges them."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from gpuinvariants.particles import Particles
from gpuinvariants.pipeline.pixel_statistics import (
    CLEAR_QUANTILE,
    SAMPLED_LAYERS,
    GreyLevels,
    PixelStatistics,
    compute_grey,
    compute_structure,
    estimate_quantiles,
    measure_levels,
    start_pixel_statistics,
    subsample_pixels,
)
from gpuinvariants.pipeline.sampled_area import create_no_rectangles
from gpuinvariants.pipeline.unsampled_regions import (
    UnsampledRegions,
    convert_mask_to_rectangles,
    find_unsampled_regions,
)
from gpuinvariants.types import BoolArray, FloatArray, IntArray, Mode, RadiusRange
from gpuinvariants.volume import Volume

MIN_GREY_LEVELS = 16
"""An integer image needs this level to show anything."""

_POSITION_TOLERANCE_PIXELS = 3
_MAX_STRUCTURE_SAMPLES = 512
_MIN_SHARPNESS_RATIO = 1.5  # between the sharpest and the least sharp layer
# A grain beyond the last layer fades slowly with depth. A speck in that layer does not.
_PERSISTENCE_LAYERS = 2
_MIN_PERSISTENCE = 0.5


@dataclass(frozen=True, eq=False, kw_only=True)
class QualityMetrics:
    """Fractions run from 0 to 1, and refer to the part of the field outside `unsampled`."""

    median_level: float
    max_level: float
    is_unsigned: bool = True
    saturated_fraction: float = 0.0
    """Of the pixels at `max_level`, if that is a ceiling."""
    is_full_scale: bool = False
    """Whether `max_level` is the largest value of some sensor. Any other ceiling shows only beside particles."""
    covered_fraction: float = 0.0
    """The fraction of the field that particles or their shadows cover."""
    focused_count: int = 0
    """The particles that are sharpest between the first and the last layer."""
    defocused_count: int = 0
    """The particles whose focus lies beyond those layers, or 1 if no particle but such structure was found."""
    fingerprint: str
    centres: FloatArray = field(default_factory=lambda: np.empty((0, 3)))
    """(n, 3), in units of the distance within which two stacks' particles coincide."""
    structure_indices: IntArray = field(default_factory=lambda: np.empty(0, int))
    structure_values: FloatArray = field(default_factory=lambda: np.empty(0))
    """With `structure_indices`, a sparse unit vector of what changes with the focus. It identifies the field."""
    unsampled: FloatArray = field(default_factory=create_no_rectangles)
    """As in `SampledArea`."""
    bounds: tuple[float, float, float, float] = (0, 0, 0, 0)
    """The (top, left, bottom, right) of the pixels that were measured."""
    blank_level: float | None = None
    """The grey level of a scan's blank background, if it borders on the sample here."""
    is_uniform: bool = False


def _is_full_scale(level: float, is_unsigned: bool) -> bool:
    return (level >= 255 and math.log2(level + 1).is_integer()) or (level == 1 and not is_unsigned)


def _get_shadow_fraction(levels: GreyLevels) -> float:
    """Return the dark fraction of the middle layer, or 0 if the background is not the bright part of the image."""
    has_bright_background = levels.mean < levels.median + 0.1 * levels.clear and levels.median > 0.3 * levels.clear
    return levels.shadow_fraction if has_bright_background else 0.0


def _compress_structure(structure: FloatArray) -> tuple[IntArray, FloatArray]:
    """Return the flat indices and the normalized values of the strongest points."""
    indices = np.flatnonzero(structure != 0)
    values = structure.ravel()[indices]
    strongest = np.argsort(-np.abs(values))[:_MAX_STRUCTURE_SAMPLES]
    return indices[strongest], values[strongest] / (np.linalg.norm(values[strongest]) or 1)


def _is_persistent(volume: Volume, layer: int, centre: FloatArray, radius: float) -> bool:
    """Whether the contrast around `centre` (y, x), in the first or last `layer`, persists in the layers within."""
    spacing = np.array(volume.spacing[1:])
    starts = np.clip((centre - radius) / spacing, 0, np.array(volume.shape[1:]) - 1).astype(int)
    stops = np.maximum((centre + radius) / spacing, starts).astype(int) + 1
    inner_layer = _PERSISTENCE_LAYERS if layer == 0 else layer - _PERSISTENCE_LAYERS
    patches = volume.data[volume.channel or 0, [layer, inner_layer], starts[0] : stops[0], starts[1] : stops[1]]
    outer_patch, inner_patch = (patch.ravel() - patch.mean() for patch in patches)
    return bool(outer_patch @ inner_patch > _MIN_PERSISTENCE * (outer_patch @ outer_patch))


def _shows_defocused_grain(volume: Volume, radius: RadiusRange) -> bool:
    """Whether structure of at least a grain's size is sharpest in the first or the last layer."""
    pixels, stride = subsample_pixels(volume)
    layer_grey = compute_grey(pixels).reshape(SAMPLED_LAYERS, -1)
    points = np.flatnonzero((compute_structure(layer_grey) != 0).any(axis=0))
    _, y_spacing, x_spacing = volume.spacing
    if len(points) * stride**2 * y_spacing * x_spacing < math.pi * radius[0] ** 2:
        return False
    layer_levels = estimate_quantiles(layer_grey, 0.5)[:, None]
    deviations = layer_grey[:, points] / layer_levels - 1
    sharpness = np.square(deviations).sum(axis=1)
    sharpest = int(sharpness.argmax())
    if sharpest not in (0, SAMPLED_LAYERS - 1) or sharpness.max() < _MIN_SHARPNESS_RATIO * sharpness.min():
        return False
    strongest_point = points[np.abs(deviations[sharpest]).argmax()]
    centre = np.array(np.unravel_index(strongest_point, pixels.shape[2:])) * stride * (y_spacing, x_spacing)
    return _is_persistent(volume, 0 if sharpest == 0 else volume.shape[0] - 1, centre, radius[1])


def _count_focus_states(volume: Volume, particles: Particles, radius: RadiusRange) -> tuple[BoolArray, int]:
    """Return which particles lie between the outer layers, and `QualityMetrics.defocused_count`."""
    depth = volume.shape[0]
    layers = np.clip(np.rint(particles.centres[:, 0] / volume.spacing[0]), 0, depth - 1).astype(int)
    is_inner = (layers > 0) & (layers < depth - 1)
    if not len(particles):
        return is_inner, int(_shows_defocused_grain(volume, radius))
    outer_particles = zip(layers[~is_inner], particles.centres[~is_inner, 1:], strict=True)
    return is_inner, sum(_is_persistent(volume, layer, centre, radius[1]) for layer, centre in outer_particles)


def _find_unsampled_cells(statistics: PixelStatistics, max_radius_pixels: float) -> UnsampledRegions:
    grid = compute_grey(statistics.grid)
    clear_level = float(estimate_quantiles(grid.reshape(1, -1), CLEAR_QUANTILE)[0])
    return find_unsampled_regions(grid, max_radius_pixels / statistics.grid_stride, clear_level)


def _measure_sampled_levels(volume: Volume, is_unsampled: BoolArray, cell_size: int) -> GreyLevels | None:
    """Return the levels outside the unsampled cells, or None if no point of the subsample lies there."""
    pixels, stride = subsample_pixels(volume)
    rows, columns = (np.arange(length) * stride // cell_size for length in pixels.shape[2:])
    sampled_pixels = pixels[:, :, ~is_unsampled[np.ix_(rows, columns)]]
    if not sampled_pixels.size:
        return None
    return GreyLevels(*measure_levels(sampled_pixels, compute_grey(sampled_pixels)).tolist())


def _can_check_focus(volume: Volume, mode: Mode) -> bool:
    return mode == "transmitted" and volume.shape[0] >= SAMPLED_LAYERS


def start_quality_statistics(volume: Volume, mode: Mode) -> Callable[[], PixelStatistics]:
    """Queue what `compute_quality_metrics` needs of an uncorrected volume, on its backend."""
    return start_pixel_statistics(volume, with_structure=_can_check_focus(volume, mode))


def compute_quality_metrics(
    volume: Volume, statistics: PixelStatistics, particles: Particles, radius: RadiusRange, origin: tuple[float, float]
) -> QualityMetrics:
    """Measure an uncorrected host volume and its particles. `origin` is the (y, x) of its first pixel in the field."""
    _, height, width = volume.shape
    _, dy, dx = volume.spacing
    top = origin[0] - dy / 2
    left = origin[1] - dx / 2

    levels = statistics.levels
    unsampled = create_no_rectangles()
    blank_level = None
    covered_fraction = 0.0
    if particles.mode == "transmitted":
        is_unsampled, blank_level = _find_unsampled_cells(statistics, radius[1] / dx)
        if is_unsampled.any():
            rectangles = convert_mask_to_rectangles(is_unsampled) * statistics.grid_stride
            unsampled = rectangles * (dy, dx, dy, dx) + (top, left, top, left)
            levels = _measure_sampled_levels(volume, is_unsampled, statistics.grid_stride) or levels
        particle_fraction = math.pi * float(particles.radius @ particles.radius) / (height * dy * width * dx)
        covered_fraction = max(_get_shadow_fraction(levels), particle_fraction)

    level_range = levels.maximum - levels.minimum
    is_unsigned = volume.data.dtype.kind == "u"
    is_full_scale = _is_full_scale(levels.maximum, is_unsigned)
    has_ceiling = is_full_scale or level_range > (2 * MIN_GREY_LEVELS if is_unsigned else 0)

    is_inner = np.ones(len(particles), bool)
    defocused_count = 0
    if _can_check_focus(volume, particles.mode):
        is_inner, defocused_count = _count_focus_states(volume, particles, radius)
    structure_indices, structure_values = _compress_structure(statistics.structure)
    identifying_arrays = (statistics.grid, np.array(statistics.levels), particles.centres)

    return QualityMetrics(
        median_level=levels.median,
        max_level=levels.maximum,
        is_unsigned=is_unsigned,
        saturated_fraction=levels.maximum_fraction if has_ceiling else 0.0,
        is_full_scale=is_full_scale,
        covered_fraction=covered_fraction,
        focused_count=int(np.count_nonzero(is_inner)),
        defocused_count=defocused_count,
        fingerprint=hashlib.sha256(b"".join(array.tobytes() for array in identifying_arrays)).hexdigest(),
        centres=particles.centres[is_inner] / np.maximum(volume.spacing, _POSITION_TOLERANCE_PIXELS * dx),
        structure_indices=structure_indices,
        structure_values=structure_values,
        unsampled=unsampled,
        bounds=(top, left, top + height * dy, left + width * dx),
        blank_level=blank_level,
        is_uniform=level_range == 0,
    )


def merge_quality_metrics(tiles: Sequence[QualityMetrics]) -> QualityMetrics:
    """Combine the metrics of a field's tiles. Those that compare positions need an untiled field.

    A uniform tile is not sampled if its level is that of the blank background in another tile.
    """
    if len(tiles) == 1:
        return tiles[0]
    blank_levels = {tile.blank_level for tile in tiles}
    blank_tiles = [tile for tile in tiles if tile.is_uniform and tile.median_level in blank_levels]
    sampled_tiles = [tile for tile in tiles if not (tile.is_uniform and tile.median_level in blank_levels)] or tiles
    means = np.mean([(tile.median_level, tile.saturated_fraction, tile.covered_fraction) for tile in sampled_tiles], 0)
    median_level, saturated_fraction, covered_fraction = means.tolist()
    blank_rectangles = np.reshape([tile.bounds for tile in blank_tiles], (-1, 4))
    return QualityMetrics(
        median_level=median_level,
        max_level=max(tile.max_level for tile in sampled_tiles),
        is_unsigned=tiles[0].is_unsigned,
        saturated_fraction=saturated_fraction,
        is_full_scale=any(tile.is_full_scale for tile in sampled_tiles),
        covered_fraction=covered_fraction,
        focused_count=sum(tile.focused_count for tile in tiles),
        defocused_count=sum(tile.defocused_count for tile in tiles),
        fingerprint=hashlib.sha256("".join(tile.fingerprint for tile in tiles).encode()).hexdigest(),
        unsampled=np.concatenate([blank_rectangles, *(tile.unsampled for tile in tiles)]),
    )
