"""The layer in which each particle's rim is sharpest."""

from dataclasses import replace

import numpy as np

from gpuinvariants.detect.circle_votes import get_first_layer
from gpuinvariants.detect.rim import fit_rims, score_rims
from gpuinvariants.particles import Particles
from gpuinvariants.sampling.flat_field import gather_pixels
from gpuinvariants.sampling.patches import get_image_depth, get_spacing_array
from gpuinvariants.sampling.rays import EPSILON, get_border_points, get_sample_steps
from gpuinvariants.types import Array, FloatArray, IntArray
from gpuinvariants.volume import Volume

_SECTOR_COUNT = 16
_SAMPLE_COUNT = 20
_WIDE_SPAN = (0.55, 1.25)  # in rim radii
_NARROW_SPAN = (0.8, 1.25)
_MAX_BATCH_LAYERS = 2**14  # particles × layers, each with about a thousand samples
_SEARCH_MARGIN_LAYERS = 3  # beyond halfway to the next coarse layer; the last is only a neighbour of the peak
_MAX_SUBLAYER_OFFSET = 0.49  # below 1/2, so that the position rounds to the sharpest layer


def _build_sector_rays(ray_count: int) -> IntArray:
    """Return (rays of a sector, 1, sectors). With a sector's rays on the outer axis, their sum is fast."""
    return np.ascontiguousarray(np.arange(ray_count).reshape(_SECTOR_COUNT, 1, -1).T)


def _measure_sharpness(volume: Volume, rims: Particles, layers: IntArray, span: tuple[float, float]) -> FloatArray:
    """Return (n, layers): the steepest radial step within `span` times the rim, averaged over sectors."""
    backend = volume.backend
    xp = backend.xp
    _, height, width = volume.shape
    sector_rays = backend.get_constant(_build_sector_rays, rims.border.shape[1])
    offsets = get_border_points(rims.border).take(sector_rays, axis=2)
    factors = get_sample_steps(offsets, *span, _SAMPLE_COUNT)
    points = offsets * factors[:, None] + rims.centres[:, 1:, None, None, None]
    coordinates = xp.rint(points / get_spacing_array(volume)[1:, None, None, None]).astype(np.int64)
    pixel_indices = xp.clip(coordinates[:, 0], 0, height - 1) * width + xp.clip(coordinates[:, 1], 0, width - 1)

    values = gather_pixels(volume, layers[:, :, None, None, None], pixel_indices[:, None])
    sector_sums = values.sum(axis=2)
    steepest_steps = xp.abs(sector_sums[:, :, 2:] - sector_sums[:, :, :-2]).max(axis=2)
    # The square root keeps dust in a few sectors from dominating the mean.
    sharpness: FloatArray = xp.sqrt(steepest_steps).mean(axis=2)
    return sharpness


def find_sharpest_layer_indices(volume: Volume, circles: Particles) -> IntArray:
    """Return the (n,) layer with the steepest edges near each circle, which need not be a particle's rim."""
    xp = volume.backend.xp
    layers = xp.arange(volume.shape[0])[None]
    batch_size = max(_MAX_BATCH_LAYERS // volume.shape[0], 1)
    batches = (circles[start : start + batch_size] for start in range(0, len(circles), batch_size))
    return xp.concatenate([_measure_sharpness(volume, batch, layers, _WIDE_SPAN).argmax(axis=1) for batch in batches])


def _move_to_layers(volume: Volume, rims: Particles, layers: Array) -> Particles:
    z = layers.astype(np.float32)[:, None] * get_spacing_array(volume)[0]
    return replace(rims, centres=volume.backend.xp.concatenate([z, rims.centres[:, 1:]], axis=1))


def find_sharpest_layers(
    volume: Volume, rims: Particles, stride: int = 1, image_starts: IntArray | None = None
) -> Particles:
    """Move the rims along z to their sharpest layers, and fit and score them again there.

    Every `stride`th layer is searched in a wide band, because the wall lies well inside a rim that was fitted to a
    diffraction ring. The adjacent layers are then searched in a narrow band around the new rim.
    For an `ImageBatch`, `image_starts` (n,) is the first layer of each rim's image, and `stride` must be 1.
    """
    if volume.is_planar:
        return score_rims(volume, rims)[0]
    xp = volume.backend.xp
    layer_count = get_image_depth(volume)

    def measure_sharpness(rims: Particles, layers: IntArray, span: tuple[float, float]) -> FloatArray:
        return _measure_sharpness(
            volume, rims, layers if image_starts is None else layers + image_starts[:, None], span
        )

    def move_rims(rims: Particles, layers: Array) -> Particles:
        return _move_to_layers(volume, rims, layers if image_starts is None else layers + image_starts)

    first_layer = get_first_layer(volume, stride)  # the voting layers, whose pixels have been read already
    coarse_sharpness = measure_sharpness(rims, xp.arange(first_layer, layer_count, stride)[None], _WIDE_SPAN)
    coarse_layers = first_layer + coarse_sharpness.argmax(axis=1) * stride
    rims, _ = score_rims(volume, fit_rims(volume, move_rims(rims, coarse_layers)))

    max_offset = stride // 2 + _SEARCH_MARGIN_LAYERS
    layers = xp.clip(coarse_layers[:, None] + xp.arange(-max_offset, max_offset + 1), 0, layer_count - 1)
    sharpness = measure_sharpness(rims, layers, _NARROW_SPAN)
    peak_window = sharpness[:, 1:-1].argmax(axis=1)[:, None] + xp.arange(3)
    peak_layers = xp.take_along_axis(layers, peak_window, axis=1)[:, 1]

    # The vertex of the parabola through the peak and its two neighbours.
    before, peak, after = xp.take_along_axis(sharpness, peak_window, axis=1).T
    vertex_offsets = (after - before) / (2 * xp.maximum(2 * peak - before - after, EPSILON))
    vertex_offsets = xp.clip(vertex_offsets, -_MAX_SUBLAYER_OFFSET, _MAX_SUBLAYER_OFFSET)
    return move_rims(rims, xp.clip(peak_layers + vertex_offsets, 0, layer_count - 1))
