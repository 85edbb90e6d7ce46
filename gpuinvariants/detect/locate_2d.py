"""The outline of the single grain in a transmitted-light crop, whose radius is unknown."""

import numpy as np

from gpuinvariants.detect.focus import find_sharpest_layers
from gpuinvariants.detect.rim import fit_rims, score_rims
from gpuinvariants.particles import Particles
from gpuinvariants.sampling.patches import cut_patches, get_image_depth, get_spacing_array
from gpuinvariants.sampling.rays import EPSILON, get_sample_steps
from gpuinvariants.segment.closed_path import move_to_outer_wall
from gpuinvariants.types import FloatArray
from gpuinvariants.volume import Volume

_THUMBNAIL_SIZE = 48
_THUMBNAIL_SIGMA = 0.7
# Fractions of half the crop's size. Each initial circle reaches rims from about half to twice its radius.
_INITIAL_RADIUS_FRACTIONS = (0.3, 0.55, 0.85)


def _compute_edge_moments(
    volume: Volume, z: FloatArray, image_centres: FloatArray, extents: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return each image's total edge energy (n,), and the centroid (y, x) and RMS radius of that energy (n, 3)."""
    xp = volume.backend.xp
    pixel_sizes = extents.max(axis=1) / _THUMBNAIL_SIZE
    centres = xp.concatenate([z[:, None], image_centres], axis=1)
    images = cut_patches(volume, centres, pixel_sizes, _THUMBNAIL_SIZE)
    images = volume.backend.ops.blur_patches(images, _THUMBNAIL_SIGMA)
    energy = (images[:, 2:, 1:-1] - images[:, :-2, 1:-1]) ** 2 + (images[:, 1:-1, 2:] - images[:, 1:-1, :-2]) ** 2
    energy = xp.maximum(energy - energy.mean(axis=(1, 2), keepdims=True), 0) + EPSILON
    total_energy = energy.sum(axis=(1, 2))

    offsets = get_sample_steps(z, 1.5 - _THUMBNAIL_SIZE / 2, _THUMBNAIL_SIZE / 2 - 1.5, _THUMBNAIL_SIZE - 2)
    marginals = xp.stack([energy.sum(axis=2), energy.sum(axis=1)], axis=1) / total_energy[:, None, None]
    centroids = (marginals * offsets).sum(axis=2)
    rms_radii = xp.sqrt((marginals * (offsets - centroids[:, :, None]) ** 2).sum(axis=(1, 2)) + 1)
    circles = [image_centres + centroids * pixel_sizes[:, None], (rms_radii * pixel_sizes)[:, None]]
    return total_energy, xp.concatenate(circles, axis=1)


def locate_outlines(volume: Volume) -> Particles:
    """Return the grain of each image in an `ImageBatch`, or that of any other volume, in its sharpest layer.

    Rims are fitted from circles of several radii around the crop's centre, and from one around its strong edges. The
    most prominent rim is selected, with a weight that decreases with its distance from the centre.
    """
    xp = volume.backend.xp
    spacing = get_spacing_array(volume)
    z = xp.arange(volume.shape[0], dtype=np.float32) * spacing[0]
    extents = volume.get_extents(z) * spacing[1:]
    image_centres = (extents - spacing[1:]) / 2
    half_sizes = xp.sqrt(extents[:, 0] * extents[:, 1]) / 2
    edge_energy, edge_circles = _compute_edge_moments(volume, z, image_centres, extents)
    depth = get_image_depth(volume)
    image_starts = xp.arange(0, volume.shape[0], depth)
    if not volume.is_planar:
        layers = image_starts + edge_energy.reshape(-1, depth).argmax(axis=1)
        z, image_centres, half_sizes, edge_circles = (
            values[layers] for values in (z, image_centres, half_sizes, edge_circles)
        )

    central_circles = [
        xp.concatenate([image_centres, fraction * half_sizes[:, None]], axis=1)
        for fraction in _INITIAL_RADIUS_FRACTIONS
    ]
    initial_circles = [edge_circles, *central_circles]
    rows = xp.stack([xp.concatenate([z[:, None], circles], axis=1) for circles in initial_circles], axis=1)
    rows = rows.reshape(-1, 4)  # z, y, x and radius
    rims, prominence = score_rims(volume, fit_rims(volume, Particles.from_circles(rows[:, :3], rows[:, 3])))

    image_count = len(z)
    rim_offsets = rims.centres[:, 1:].reshape(image_count, -1, 2) - image_centres[:, None]
    squared_distances = (rim_offsets**2).sum(axis=2) / half_sizes[:, None] ** 2
    priority = prominence.reshape(image_count, -1) * xp.exp(-squared_distances)
    rims = rims[priority.argmax(axis=1) + xp.arange(image_count) * len(initial_circles)]
    if not volume.is_planar:
        rims = find_sharpest_layers(volume, rims, image_starts=image_starts)
    return move_to_outer_wall(volume, rims)
