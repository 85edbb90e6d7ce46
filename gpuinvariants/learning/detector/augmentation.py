"""Batches for the second stage: polar samples under random geometry, lighting and overlap, with their targets."""

from typing import NamedTuple

import numpy as np

from gpuinvariants.detect.refiner import ANGLE_COUNT
from gpuinvariants.learning.detector.images import BACKGROUND_CLASS, IGNORED_CLASS
from gpuinvariants.learning.detector.patches import POLAR_GRID, Patches
from gpuinvariants.types import BoolArray, FloatArray, IntArray

# Standard deviations: of the shift in radii, of the contrast's offset, of the colour mixing, and of logarithms.
_SHIFT_JITTER = 0.15
_OFFSET_JITTER = 0.015
_COLOUR_JITTER = 0.05
_SCALE_JITTER = 0.12
_STRETCH_JITTER = 0.06
_SIZE_JITTER = 0.03
_CONTRAST_JITTER = 0.15

_OVERLAY_FRACTION = 0.2
_OVERLAY_RADIUS = 1.2
_OVERLAY_OPACITIES = (0.3, 1.0)
_CROP_FRACTION = 0.06
_CROP_HALF_SIDES = (1.05, 1.6)  # in radii

# A circle's misfit combines its distance from an object, in that object's radii, with the log ratio of their radii.
_LOG_RATIO_WEIGHT = 0.7
_MAX_POSITIVE_MISFIT = 0.45
_MIN_NEGATIVE_MISFIT = 0.65
_MAX_REGRESSION_MISFIT = 0.75


class InputScaling(NamedTuple):
    """Standardizes the network's inputs during training."""

    colour_factors: FloatArray
    mean_log_radius: float
    log_radius_factor: float = 2.0


class Batch(NamedTuple):
    rows: IntArray
    samples: FloatArray
    log_radii: FloatArray
    classes: IntArray
    has_class: BoolArray
    geometry: FloatArray
    """(n, 3): the targets of the last outputs."""
    has_geometry: BoolArray


def _draw_factors(rng: np.random.Generator, sigma: float, count: int) -> FloatArray:
    return np.exp(sigma * rng.standard_normal(count, np.float32))


def _draw_rotations(rng: np.random.Generator, count: int) -> FloatArray:
    angles = 2 * np.pi * rng.random(count, np.float32)
    return np.column_stack([np.cos(angles), -np.sin(angles), np.sin(angles), np.cos(angles)]).reshape(-1, 2, 2)


def _draw_linear_maps(rng: np.random.Generator, scales: FloatArray) -> FloatArray:
    """Return (n, 2, 2) random rotations, reflections and stretches, times `scales`."""
    count = len(scales)
    stretches = _draw_factors(rng, _STRETCH_JITTER, count)
    signs = rng.choice(np.array([-1, 1], np.float32), count)
    axes = np.column_stack([scales * stretches, signs * scales / stretches])
    transforms: FloatArray = _draw_rotations(rng, count) * axes[:, None] @ _draw_rotations(rng, count)
    return transforms


def _draw_overlays(patches: Patches, rows: IntArray, colour_maps: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Return the contrast of the objects in `rows`, faded and placed 1 to 2 radii off centre."""
    count = len(rows)
    shifts = _draw_rotations(rng, count)[:, :, :1] * (1 + rng.random((count, 1, 1), np.float32))
    transforms = np.concatenate([_draw_linear_maps(rng, _draw_factors(rng, _SCALE_JITTER, count)), shifts], axis=2)
    opacities = rng.uniform(*_OVERLAY_OPACITIES, (count, 1, 1)).astype(np.float32)
    contrast = patches.sample_contrast(rows, transforms, opacities * colour_maps)
    is_inside = np.square(transforms @ POLAR_GRID).sum(axis=1) < _OVERLAY_RADIUS**2
    masked_contrast: FloatArray = contrast * is_inside[:, :, None]
    return masked_contrast


def _draw_samples(
    patches: Patches, rows: IntArray, transforms: FloatArray, scaling: InputScaling, rng: np.random.Generator
) -> FloatArray:
    count = len(rows)
    mixing = np.eye(3) + _COLOUR_JITTER * rng.standard_normal((count, 3, 3)) * [0, 1, 1]
    factors = scaling.colour_factors[:, None] * _draw_factors(rng, _CONTRAST_JITTER, count)[:, None, None]
    colour_maps = (mixing * factors).astype(np.float32)
    samples = patches.sample_contrast(rows, transforms, colour_maps)
    # Transmittances multiply, so the contrasts of overlapping objects nearly add.
    overlaid = rng.permutation(count)[: round(_OVERLAY_FRACTION * count)]
    samples[overlaid] += _draw_overlays(patches, rng.choice(rows, len(overlaid)), colour_maps[overlaid], rng)
    # A crop has no surroundings, which must not tell a class.
    cropped = rng.permutation(count)[: round(_CROP_FRACTION * count)]
    half_sides = rng.uniform(*_CROP_HALF_SIDES, (len(cropped), 1))
    samples[cropped] *= (np.abs(transforms[cropped] @ POLAR_GRID).max(axis=1) < half_sides)[:, :, None]
    samples[:, :, 0] += _OFFSET_JITTER * colour_maps[:, :1, 0] * rng.standard_normal((count, 1), np.float32)
    return samples.reshape(count, ANGLE_COUNT, -1)


def draw_batch(patches: Patches, rows: IntArray, scaling: InputScaling, rng: np.random.Generator) -> Batch:
    """Augment the examples in `rows`. Their targets come from the annotation that fits the moved circle best."""
    count = len(rows)
    scales = _draw_factors(rng, _SCALE_JITTER, count)
    linear_maps = _draw_linear_maps(rng, scales)
    shifts = (_SHIFT_JITTER * rng.standard_normal((count, 2)) * rng.uniform(0.2, 1.6, (count, 1))).astype(np.float32)
    transforms = np.concatenate([linear_maps, shifts[:, :, None]], axis=2)
    log_radii = np.log(patches.radii[rows] * scales * _draw_factors(rng, _SIZE_JITTER, count))

    neighbours = patches.neighbour_circles[rows]
    offsets = neighbours[..., :2] - shifts[:, None]
    log_ratios = np.log(neighbours[..., 2] / scales[:, None])
    misfits = np.hypot(np.linalg.norm(offsets, axis=2) / neighbours[..., 2], _LOG_RATIO_WEIGHT * log_ratios)
    best = (np.arange(count), misfits.argmin(axis=1))
    best_classes = patches.neighbour_classes[rows][best]
    is_positive = (misfits[best] < _MAX_POSITIVE_MISFIT) & (best_classes != IGNORED_CLASS)
    centre_shifts = np.linalg.solve(linear_maps, offsets[best][:, :, None])[:, :, 0]
    return Batch(
        rows=rows,
        samples=_draw_samples(patches, rows, transforms, scaling, rng),
        log_radii=scaling.log_radius_factor * (log_radii - scaling.mean_log_radius),
        classes=np.where(is_positive, best_classes, BACKGROUND_CLASS),
        has_class=is_positive | (misfits[best] > _MIN_NEGATIVE_MISFIT),
        geometry=np.column_stack([log_ratios[best], centre_shifts]),
        has_geometry=(misfits[best] < _MAX_REGRESSION_MISFIT) & (best_classes > BACKGROUND_CLASS),
    )
