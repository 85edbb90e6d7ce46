"""What a detector takes from its training images before it is fitted: the radii, the levels and the grey scale."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpuinvariants.detect.pyramid import PyramidSettings, get_full_scale
from gpuinvariants.learning.detector.images import BACKGROUND_CLASS, IGNORED_CLASS, FieldWindow, TrainingImage
from gpuinvariants.sampling.rays import build_ray_directions
from gpuinvariants.types import FloatArray, IntArray
from gpuinvariants.volume import Volume

_RADIUS_QUANTILES = (0.02, 0.98)
_MIN_RADIUS_PX = 2.5

_GREY_LEVEL_IMAGE_COUNT = 6
_BACKGROUND_STRIDE = 7
_FLOOR_FRACTION = 0.01  # of the white level
_BRIGHT_QUANTILE = 0.9

_PROFILE_RAY_COUNT = 24
_PROFILE_RADII_PX = np.geomspace(1.5, 384, 65)
_MAX_PROFILE_IMAGES_PER_CLASS = 12
_MAX_PROFILES_PER_IMAGE = 12
_EDGE_LEVEL = 0.4  # between a profile's baseline and its peak
_BASELINE_LEVEL = 0.15


def _sample_grey_values(volume: Volume, centres: FloatArray, radii: FloatArray) -> FloatArray:
    """Return (n, layers, radii, rays) channel means on circles of `radii` (n or 1, radii) around `centres` (n, 2)."""
    offsets = radii[:, None, :, None] * build_ray_directions(_PROFILE_RAY_COUNT)[:, None]
    points = (centres[:, :, None, None] + offsets) / np.array(volume.spacing[1:])[:, None, None]
    rows, columns = (points[:, axis].astype(int).clip(0, volume.shape[1 + axis] - 1) for axis in range(2))
    windows: FloatArray = np.moveaxis(volume.grey[:, rows, columns], 0, 1) / np.float32(3 if volume.is_colour else 1)
    return windows


def _measure_background_level(volume: Volume) -> float:
    values = volume.grey[volume.shape[0] // 2, ::_BACKGROUND_STRIDE, ::_BACKGROUND_STRIDE]
    return float(np.median(values)) / (3 if volume.is_colour else 1)


def _measure_contrast_profiles(image: FieldWindow, centres: FloatArray) -> FloatArray:
    """Return (n, radii): the mean absolute difference from the background, in the layer where it is largest."""
    volume = image.read_volume()
    values = _sample_grey_values(volume, centres, _PROFILE_RADII_PX[None] * image.pixel_size.max())
    profiles = np.abs(values - _measure_background_level(volume)).mean(axis=3)
    sharpest_profiles: FloatArray = profiles[np.arange(len(profiles)), profiles.max(axis=2).argmax(axis=1)]
    return sharpest_profiles


def find_profile_edge(profile: FloatArray) -> int:
    """Return the first index outside the object: after its peak, the contrast falls to that of its surroundings."""
    peak = int(profile.argmax())
    baseline = np.quantile(profile[peak:], 0.25)
    levels = (profile[peak:] - baseline) / max(profile[peak] - baseline, 1e-30)
    object_length = max(int(np.argmax(levels <= _BASELINE_LEVEL)), 1)
    return min(peak + 1 + int(np.flatnonzero(levels[:object_length] >= _EDGE_LEVEL).max(initial=0)), len(profile) - 1)


def _estimate_class_radius(images: Sequence[FieldWindow], class_index: int) -> float:
    """Return the median radius of the class's boxes, or else the edge of the median profile around its points."""
    radii = np.concatenate([image.circles[image.classes == class_index, 3] for image in images])
    if np.isfinite(radii).any():
        return float(np.nanmedian(radii))
    class_images = [image for image in images if class_index in image.classes][:_MAX_PROFILE_IMAGES_PER_CLASS]
    profiles = [
        _measure_contrast_profiles(image, image.circles[image.classes == class_index, 1:3][:_MAX_PROFILES_PER_IMAGE])
        for image in class_images
    ]
    edge_px = _PROFILE_RADII_PX[find_profile_edge(np.median(np.concatenate(profiles), axis=0))]
    return float(max(edge_px, _MIN_RADIUS_PX) * class_images[0].pixel_size.max())


def assign_point_radii(images: Sequence[FieldWindow]) -> list[FieldWindow]:
    """Give each point annotation the typical radius of its class."""
    point_classes = np.unique(np.concatenate([image.classes[np.isnan(image.circles[:, 3])] for image in images]))
    class_radii = {index: _estimate_class_radius(images, index) for index in point_classes.tolist()}

    def complete_image(image: FieldWindow) -> FieldWindow:
        circles = image.circles.copy()
        is_point = np.isnan(circles[:, 3])
        circles[is_point, 3] = [class_radii[index] for index in image.classes[is_point].tolist()]
        return replace(image, circles=circles)

    return [complete_image(image) for image in images]


def collect_object_radii(images: Sequence[TrainingImage]) -> tuple[FloatArray, IntArray]:
    """Return the radii and the classes of the objects that are to be found."""
    classes = np.concatenate([image.classes for image in images])
    is_object = ~np.isin(classes, (BACKGROUND_CLASS, IGNORED_CLASS))
    return np.concatenate([image.circles[:, 3] for image in images])[is_object], classes[is_object]


def _measure_grey_scale(images: Sequence[TrainingImage]) -> tuple[float, float]:
    """Return the contrast floor and the full scale. In dark field the floor is about the objects' brightness."""
    background_levels = []
    object_levels = []
    for image in [image for image in images if len(image.circles)][:_GREY_LEVEL_IMAGE_COUNT]:
        volume = image.read_volume()
        values = _sample_grey_values(volume, image.circles[:, 1:3], image.circles[:, 3:] * [0.2, 0.5, 0.8])
        background_levels.append(abs(_measure_background_level(volume)))
        object_levels.append(float(np.quantile(np.abs(values).max(axis=1), _BRIGHT_QUANTILE)))
    background_level, object_level = np.median([background_levels, object_levels], axis=1).tolist()
    floor = _FLOOR_FRACTION * max(background_level, object_level) + max(object_level - 2 * background_level, 0)
    return floor or _FLOOR_FRACTION, get_full_scale(volume.data.dtype)


def fit_pyramid_settings(images: Sequence[TrainingImage], *, colour: bool, pixel_size: float) -> PyramidSettings:
    """Choose levels that cover nearly all objects, and the median of every class, however rare it is."""
    radii, classes = collect_object_radii(images)
    class_medians = [np.median(radii[classes == index]) for index in np.unique(classes)]
    covered_radii = np.maximum([*np.quantile(radii, _RADIUS_QUANTILES), *class_medians], _MIN_RADIUS_PX * pixel_size)
    min_radius = float(covered_radii.min())
    max_radius = float(covered_radii.max())
    level_count = max(math.ceil(math.log2(max_radius / min_radius)), 1)
    levels = min_radius * (max_radius / min_radius) ** ((np.arange(level_count) + 0.5) / level_count)
    contrast_floor, full_scale = _measure_grey_scale(images)
    return PyramidSettings(
        levels=tuple(levels.tolist()),
        min_radius=min_radius,
        max_radius=max_radius,
        colour=colour,
        contrast_floor=contrast_floor,
        full_scale=full_scale,
    )
