"""Real crops pasted on a plain field, where the voting detector should find each grain once."""

import numpy as np

import gpuinvariants as gi

FEATHER_PX = 8
RADIUS_FRACTIONS = (0.2, 0.75)  # of the root of the crop's area


def paste_crop(crop):
    """Return the (3, y, x) crop blended into a noisy field of its border's colour and twice its size."""
    _, height, width = crop.shape
    border = np.concatenate([crop[:, 2], crop[:, -3], crop[:, :, 2], crop[:, :, -3]], axis=1)
    background = np.median(border, axis=1)[:, None, None]
    row_weights, column_weights = (
        np.minimum(np.arange(length), np.arange(length)[::-1]).clip(max=FEATHER_PX) / FEATHER_PX
        for length in (height, width)
    )
    contrast = (crop - background) * np.minimum.outer(row_weights, column_weights)
    field = background + np.pad(contrast, ((0, 0), (height // 2,) * 2, (width // 2,) * 2))
    return (field + np.random.default_rng(0).normal(0, 1.5, field.shape[1:])).clip(0, 255).astype(np.uint8)


def count_grains_found_once(paths):
    """Count the crops whose field has exactly one particle, and that near its centre."""
    count = 0
    for path in paths:
        crop = gi.read(path, pixels=True, backend="cpu").data[:, 0]
        size = np.sqrt(crop[0].size)
        field = gi.Volume(paste_crop(crop)[:, None], in_pixels=True, rgb=True)
        grains = gi.detect_spheres(field, tuple(size * fraction for fraction in RADIUS_FRACTIONS), "transmitted")
        offsets = grains.centres[:, 1:] - np.array(field.shape[1:]) / 2
        count += len(grains) == 1 and np.hypot(*offsets[0]) < size / 4
    return count
