"""The "threshold" detector: regions that differ from the background, in a projection of a stack (thesis 8.1)."""

from dataclasses import replace

import numpy as np

from gpuinvariants.backend import get_backend
from gpuinvariants.correct.background import estimate_background
from gpuinvariants.correct.resize import resize_array
from gpuinvariants.detect.circle_votes import get_bin_factors, get_binned_spacing, get_layer_stride
from gpuinvariants.detect.circles import accept_grains, suppress_projected_overlaps
from gpuinvariants.detect.focus import find_sharpest_layers
from gpuinvariants.detect.overlap import select_particles
from gpuinvariants.detect.registry import TileContext
from gpuinvariants.particles import Particles
from gpuinvariants.sampling.flat_field import bin_layers
from gpuinvariants.segment.closed_path import move_to_outer_wall
from gpuinvariants.types import BoolArray, FloatArray, Mode, RadiusRange
from gpuinvariants.volume import Volume

_MIN_RADIUS_PX = 8  # after binning
_SHARPNESS_EXPONENT = 8
_BACKGROUND_FLOOR = 0.02  # of the maximum grey value; it bounds the noise on a black background
_NOISE_QUANTILE = 0.25
_NOISE_FACTOR = 12
_PEAK_QUANTILE = 0.998
_PEAK_FRACTION = 0.3
_MIN_CONTRAST = 1e-4
_CLOSING_RADIUS_PX = 2
# The accepted radii of a blob's inscribed circle, as factors of the range's limits.
_MIN_RADIUS_FACTOR = 0.7
_MAX_RADIUS_FACTOR = 1.3


def _project_sharpest_layers(layers: FloatArray, block_size: float) -> FloatArray:
    """Return the (y, x) curved plane through the layers that are sharpest within about `block_size` pixels (8.1.1)."""
    backend = get_backend(layers)
    xp = backend.xp
    detail = layers - backend.ops.blur_patches(layers, 1.0)
    energy = xp.square(detail / (xp.abs(detail).max() + np.float32(1e-20)))
    block_counts = [max(round(length / block_size), 1) for length in layers.shape[1:]]
    sharpness = backend.ops.blur_patches(resize_array(energy, block_counts), 0.8) + np.float32(1e-12)
    weights = resize_array((sharpness / sharpness.max(axis=0)) ** _SHARPNESS_EXPONENT, layers.shape[1:])
    projection: FloatArray = (layers * weights).sum(axis=0) / weights.sum(axis=0)
    return projection


def _threshold_foreground(image: FloatArray, spacing: tuple[float, float], max_radius: float) -> BoolArray:
    xp = get_backend(image).xp
    background = resize_array(estimate_background(image[None], spacing, max_radius)[0], image.shape)
    # Uneven illumination is multiplicative, so the contrast is relative to the background.
    reference = xp.abs(background) + _BACKGROUND_FLOOR * xp.abs(image).max() + np.float32(1e-20)
    contrast = xp.abs(image - background) / reference
    noise_threshold = _NOISE_FACTOR * xp.quantile(contrast, _NOISE_QUANTILE)
    peak_threshold = _PEAK_FRACTION * xp.quantile(contrast, _PEAK_QUANTILE)
    foreground: BoolArray = contrast > xp.maximum(noise_threshold, peak_threshold) + _MIN_CONTRAST
    return foreground


def _compute_interior_distances(foreground: BoolArray, spacing: tuple[float, float]) -> FloatArray:
    """Close the foreground's gaps and holes, and return each pixel's distance to the background."""
    backend = get_backend(foreground)
    ndimage = backend.import_scipy("ndimage")
    mask = backend.xp.pad(foreground, _CLOSING_RADIUS_PX, "edge")
    mask = ndimage.binary_closing(mask, iterations=_CLOSING_RADIUS_PX, brute_force=True)  # CuPy requires brute_force
    distances: FloatArray = ndimage.distance_transform_edt(ndimage.binary_fill_holes(mask), spacing)
    unpadded = slice(_CLOSING_RADIUS_PX, -_CLOSING_RADIUS_PX)
    return distances[unpadded, unpadded].astype(np.float32)


def _find_inscribed_circles(
    volume: Volume, distances: FloatArray, binned_spacing: tuple[float, float], min_radius: float
) -> Particles:
    """Return a circle at each local maximum of the distances, which separates touching grains.

    The lower limit on the distance is equivalent to an opening with the smallest disc.
    """
    backend = volume.backend
    xp = backend.xp
    smoothed = backend.ops.blur_patches(distances[None], 1.5)[0]
    is_maximum = smoothed >= backend.import_scipy("ndimage").maximum_filter(smoothed, 5)
    rows, columns = xp.nonzero(is_maximum & (distances > _MIN_RADIUS_FACTOR * min_radius))
    y = (rows.astype(np.float32) + 0.5) * binned_spacing[0] - volume.spacing[1] / 2
    x = (columns.astype(np.float32) + 0.5) * binned_spacing[1] - volume.spacing[2] / 2
    radii = distances[rows, columns]
    return Particles.from_circles(xp.stack([0 * radii, y, x], axis=1), radii)


def detect_blobs(
    volume: Volume, mode: Mode, radius: RadiusRange, min_score: float, tile: TileContext | None
) -> Particles:
    """Detect regions of sufficient size and contrast, of any shape. The score is the mean of 1 and the rim's score.

    The threshold comes from `volume` alone, so `tile` is not used.
    """
    min_radius, max_radius = radius
    stride = get_layer_stride(volume, min_radius)
    factors = get_bin_factors(volume, min_radius, _MIN_RADIUS_PX)
    spacing = get_binned_spacing(volume, factors)
    projection = _project_sharpest_layers(bin_layers(volume, 0, stride, factors), block_size=min_radius / spacing[0])
    distances = _compute_interior_distances(_threshold_foreground(projection, spacing, max_radius), spacing)

    circles = _find_inscribed_circles(volume, distances, spacing, min_radius)
    if len(circles):
        radii = circles.border[:, 0]
        priority = radii * (radii < _MAX_RADIUS_FACTOR * max_radius)
        circles = select_particles(*suppress_projected_overlaps(circles, priority))
    if not len(circles):
        return circles
    grains = move_to_outer_wall(volume, find_sharpest_layers(volume, circles, stride))
    grains = replace(grains, score=(1 + grains.score) / 2)
    return select_particles(*accept_grains(grains, radius, min_score))
