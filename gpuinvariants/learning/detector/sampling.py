"""Which images training reads, and which it holds out to measure its errors."""

from collections.abc import Sequence

import numpy as np

from gpuinvariants.learning.detector.images import BACKGROUND_CLASS, TrainingImage
from gpuinvariants.types import BoolArray, IntArray

_HELD_OUT_FRACTION = 0.2
_MAX_HELD_OUT_IMAGES = 50
_MAX_HELD_OUT_OBJECTS = 600
_MIN_RETAINED_CLASS_FRACTION = 0.5


def count_class_objects(images: Sequence[TrainingImage], class_count: int) -> IntArray:
    """Return the (images, 1 + classes) object counts, without the ignored objects."""
    rows = [
        np.bincount(image.classes[image.classes >= BACKGROUND_CLASS], minlength=class_count + 1) for image in images
    ]
    return np.array(rows, int).reshape(-1, class_count + 1)


def sample_image_indices(
    images: Sequence[TrainingImage], class_count: int, max_count: int, rng: np.random.Generator
) -> IntArray:
    """Draw up to `max_count` images in random order, and more only if a class needs one. Rare classes are preferred."""
    counts = count_class_objects(images, class_count)
    class_fractions = counts / np.maximum(counts.sum(axis=0), 1)
    weights = class_fractions.sum(axis=1) + 1 / max(len(images), 1)
    order = np.argsort(rng.exponential(size=len(images)) / weights)
    is_selected = np.arange(len(images)) < max_count
    for class_counts in counts[order].T:
        is_selected[np.flatnonzero(class_counts)[:1]] = True
    return rng.permutation(order[is_selected])


def _hold_out_groups(counts: IntArray, groups: Sequence[object], rng: np.random.Generator) -> BoolArray:
    indices_by_group: dict[object, list[int]] = {}
    for index in rng.permutation(len(groups)).tolist():
        indices_by_group.setdefault(groups[index], []).append(index)
    max_image_count = min(round(_HELD_OUT_FRACTION * len(groups)), _MAX_HELD_OUT_IMAGES)
    max_class_counts = (1 - _MIN_RETAINED_CLASS_FRACTION) * counts.sum(axis=0)
    is_held_out = np.zeros(len(groups), bool)
    for indices in indices_by_group.values():
        class_counts = counts[is_held_out].sum(axis=0)
        if class_counts.sum() > _MAX_HELD_OUT_OBJECTS:
            break
        fits_image_limit = is_held_out.sum() + len(indices) <= max_image_count
        is_held_out[indices] = fits_image_limit and all(class_counts + counts[indices].sum(axis=0) <= max_class_counts)
    return is_held_out


def choose_held_out_images(images: Sequence[TrainingImage], class_count: int, rng: np.random.Generator) -> BoolArray:
    """Choose about a fifth of the images: whole groups, or single images if the groups are too large for that."""
    counts = count_class_objects(images, class_count)
    by_group = _hold_out_groups(counts, [image.group for image in images], rng)
    by_image = _hold_out_groups(counts, range(len(images)), rng)
    return by_group if counts[by_group].sum() >= counts[by_image].sum() / 2 else by_image
