"""Statistics of a subsample of a stack's raw pixels, on the stack's backend. The quality metrics are made of them."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuinvariants.backend import get_backend
from gpuinvariants.graph_cache import capture_graph
from gpuinvariants.types import Array, FloatArray, IntArray
from gpuinvariants.volume import Volume

SAMPLED_LAYERS = 7
CLEAR_QUANTILE = 0.9

_SAMPLED_PIXELS_PER_LAYER = 2**14
_GRID_PIXELS = 2**16
_QUANTILE_SAMPLES = 1000
_SHADOW_LEVEL = 0.5  # of the clear background's grey level

# Structure is what changes with the focus by more than both limits. Lamp flicker and dust on the camera do not.
_MIN_STRUCTURE_SIGMAS = 5
_MIN_STRUCTURE_CONTRAST = 0.03
_SIGMAS_PER_MEDIAN_DEVIATION = 1.4826


class GreyLevels(NamedTuple):
    maximum: float
    minimum: float
    median: float
    clear: float
    """That of the clear background in a bright field."""
    mean: float
    maximum_fraction: float
    """Of the pixels at `maximum`."""
    shadow_fraction: float
    """Of the middle layer, far below `clear`."""


class PixelStatistics(NamedTuple):
    """On the host."""

    levels: GreyLevels
    structure: FloatArray
    """(layer, point): the contrast that changes with the focus in the inner layers. Empty unless it was requested."""
    grid: Array
    """(channel, y, x): a finer subsample of the middle layer."""
    grid_stride: int


@functools.cache
def _list_sampled_layers(depth: int) -> IntArray:
    return np.unique(np.linspace(0, depth - 1, SAMPLED_LAYERS).round().astype(np.int32))


def _select_grid(volume: Volume, pixel_count: int) -> tuple[Array, int]:
    """Return a view of the analysed channels with about `pixel_count` points in each layer, and its stride."""
    _, height, width = volume.shape
    stride = max(round((height * width / pixel_count) ** 0.5), 1)
    channels = slice(None) if volume.channel is None else slice(volume.channel, volume.channel + 1)
    return volume.data[channels, :, ::stride, ::stride], stride


def subsample_pixels(volume: Volume) -> tuple[Array, int]:
    """Return (channel, layer, y, x) on a coarse grid in up to `SAMPLED_LAYERS` layers, and the grid's stride."""
    grid, stride = _select_grid(volume, _SAMPLED_PIXELS_PER_LAYER)
    return grid[:, volume.backend.get_constant(_list_sampled_layers, volume.shape[0])], stride


def compute_grey(pixels: Array) -> FloatArray:
    """Average over axis 0, which holds the channels."""
    return pixels[0].astype(np.float32) if len(pixels) == 1 else pixels.mean(axis=0, dtype=np.float32)


def estimate_quantiles(values: FloatArray, probability: float) -> FloatArray:
    """Return the quantile of each row of (rows, n) `values`, from a subsample."""
    samples = values[:, :: values.shape[1] // _QUANTILE_SAMPLES | 1]
    return get_backend(values).ops.select_rank(samples, int(probability * samples.shape[1]))


def measure_levels(pixels: Array, grey: FloatArray) -> FloatArray:
    """Return the fields of `GreyLevels` for `pixels` (channel, layer, ...) and their `grey` (layer, ...)."""
    xp = get_backend(pixels).xp
    maximum = pixels.max()
    median, clear = (estimate_quantiles(grey.reshape(1, -1), probability)[0] for probability in (0.5, CLEAR_QUANTILE))
    masks = (pixels == maximum, grey[len(grey) // 2] < _SHADOW_LEVEL * clear)
    fractions = (xp.count_nonzero(mask) / mask.size for mask in masks)
    levels = (maximum, pixels.min(), median, clear, grey.mean(), *fractions)
    return xp.stack([xp.asarray(level, np.float32) for level in levels])


def compute_structure(grey: FloatArray) -> FloatArray:
    """Return, for (layer, point) grey levels, the contrast that changes with the focus, and 0 for noise."""
    xp = get_backend(grey).xp
    layer_levels = estimate_quantiles(grey, 0.5)[:, None]
    contrast: FloatArray = grey / xp.where(layer_levels.min() > 0, layer_levels, np.float32(np.inf))
    contrast -= contrast.mean(axis=0)
    deviations = xp.abs(contrast)
    sigma = _SIGMAS_PER_MEDIAN_DEVIATION * estimate_quantiles(deviations.reshape(1, -1), 0.5)
    contrast *= deviations > xp.maximum(_MIN_STRUCTURE_SIGMAS * sigma, _MIN_STRUCTURE_CONTRAST)
    return contrast


def _compute_inner_structure(grey: FloatArray) -> FloatArray:
    # Specks in an outer layer can be on the optics. They shift the mean of the layers, which is subtracted again.
    structure = compute_structure(grey)[1:-1]
    structure -= structure.mean(axis=0)
    structure *= abs(structure) > _MIN_STRUCTURE_CONTRAST
    return structure


@capture_graph
def _enqueue_statistics(samples: Volume, with_structure: bool) -> FloatArray:
    """Return the levels, followed by the flattened structure."""
    grey = compute_grey(samples.data).reshape(samples.shape[0], -1)
    levels = measure_levels(samples.data, grey)
    if not with_structure:
        return levels
    return samples.backend.xp.concatenate([levels, _compute_inner_structure(grey).ravel()])


def start_pixel_statistics(volume: Volume, *, with_structure: bool) -> Callable[[], PixelStatistics]:
    """Queue the statistics and their download, and return a function that waits for them."""
    pixels, _ = subsample_pixels(volume)
    grids, grid_stride = _select_grid(volume, _GRID_PIXELS)
    statistics = _enqueue_statistics(Volume(pixels), with_structure)
    wait_for_download = volume.backend.start_download([statistics, grids[:, volume.shape[0] // 2].copy()])

    def collect_statistics() -> PixelStatistics:
        values, grid = wait_for_download()
        level_count = len(GreyLevels._fields)
        structure = values[level_count:].reshape(SAMPLED_LAYERS - 2, -1)
        return PixelStatistics(GreyLevels(*values[:level_count].tolist()), structure, grid, grid_stride)

    return collect_statistics
