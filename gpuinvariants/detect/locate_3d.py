"""The surface of the single bright object in a confocal crop, whose radius is unknown."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from gpuinvariants.backend import Backend, to_host
from gpuinvariants.particles import Particles
from gpuinvariants.sampling.cubes import cut_cubes, filter_cubes
from gpuinvariants.sampling.polarity import has_dark_objects
from gpuinvariants.segment.hull import fit_star_hull
from gpuinvariants.types import BoolArray, FloatArray
from gpuinvariants.volume import Volume

_THUMBNAIL_SIZE = 48
_THUMBNAIL_SIGMA = 0.5
_BACKGROUND_QUANTILE = 0.1
_THRESHOLD_ITERATION_COUNT = 8
_THRESHOLD_FRACTION = 0.4  # from the background to the foreground's mean; below 1/2, as a grain's lower half is dim
_CENTRALITY_SCALE = 0.15  # a squared distance, in units of the crop's size
_MIN_COMPONENT_FRACTION = 0.1  # of the main component's weight


def _threshold_foreground(cube: FloatArray) -> BoolArray:
    background = np.quantile(cube, _BACKGROUND_QUANTILE)
    maximum = cube.max()
    threshold = (background + maximum) / 2
    for _ in range(_THRESHOLD_ITERATION_COUNT):
        threshold = background + _THRESHOLD_FRACTION * (cube[cube >= threshold].mean() - background)
    foreground: BoolArray = cube >= min(threshold, maximum)
    return foreground


def _select_components(foreground: BoolArray) -> BoolArray:
    """Keep the largest, most central connected component, and other large ones that do not touch the boundary."""
    from scipy import ndimage

    labels, _ = ndimage.label(foreground)
    squared_distances = ((np.indices(foreground.shape).T / foreground.shape - 0.5) ** 2).sum(axis=3).T
    centrality = np.exp(-squared_distances / _CENTRALITY_SCALE)
    weights = np.bincount(labels.ravel(), centrality.ravel())
    weights[0] = 0

    is_selected = weights > _MIN_COMPONENT_FRACTION * weights.max()
    for axis in range(3):
        is_selected[labels.take([0, -1], axis)] = False
    is_selected[weights.argmax()] = True
    mask: BoolArray = is_selected[labels]
    return mask


def _upload_row(backend: Backend, value: ArrayLike) -> FloatArray:
    """Return `value` as the only row of a float32 array on the backend."""
    return backend.transfer_array(np.array([value], np.float32))


def locate_surface(volume: Volume) -> Particles:
    """Return an approximate surface around the object, centred on its centroid."""
    backend = volume.backend
    extent = np.array(volume.shape) * volume.spacing
    crop_centre = (extent - volume.spacing) / 2
    voxel_size = extent.max() / _THUMBNAIL_SIZE
    cubes = cut_cubes(volume, _upload_row(backend, crop_centre), _upload_row(backend, voxel_size), _THUMBNAIL_SIZE)
    (smoothed_cubes,) = to_host(filter_cubes(cubes, _THUMBNAIL_SIGMA))

    # Along the crop's shorter axes, the cube has margins that lie outside it.
    max_margin = _THUMBNAIL_SIZE // 2 - 1
    margins = [min(math.ceil((_THUMBNAIL_SIZE - length / voxel_size) / 2), max_margin) for length in extent]
    thumbnail = smoothed_cubes[0][tuple(slice(margin, _THUMBNAIL_SIZE - margin) for margin in margins)]
    mask = _select_components(_threshold_foreground(-thumbnail if has_dark_objects(thumbnail) else thumbnail))

    padded_mask = Volume(np.pad(mask, 1).astype(np.uint8), (voxel_size, voxel_size, voxel_size)).to(backend)
    positions = np.argwhere(mask) * voxel_size + voxel_size  # in the padded mask
    centroid = positions.mean(axis=0)
    max_radius = np.linalg.norm(positions - centroid, axis=1).max() + voxel_size
    surface = fit_star_hull(padded_mask, _upload_row(backend, centroid), _upload_row(backend, max_radius), "confocal")
    mask_centre = (np.array(mask.shape) + 1) / 2 * voxel_size
    return replace(surface, centres=_upload_row(backend, crop_centre + centroid - mask_centre))
