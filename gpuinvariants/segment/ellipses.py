"""Initial borders for objects that need not be round: the ellipse with the strongest edge, among those of one size."""

from dataclasses import replace

import numpy as np

from gpuinvariants.particles import Particles
from gpuinvariants.sampling.patches import cut_patches
from gpuinvariants.sampling.rays import build_ray_directions
from gpuinvariants.types import FloatArray
from gpuinvariants.volume import Volume

_PATCH_SIZE = 40
_RADIUS_PX = 10
_EDGE_SIGMA_PX = 0.9
_ASPECT_RATIOS = (1.7, 2.6, 4.0, 6.0)
_ORIENTATION_COUNT = 18
_SCALES = (0.85, 1.0, 1.17)
_CIRCLE_PREFERENCE = 1.3
_BORDER_FACTOR = 0.92  # a segmenter searches further outwards than inwards


def _list_ellipses() -> FloatArray:
    """Return rows of semi-major axis, semi-minor axis and angle, the circles first. Their boxes have the radius 1."""
    angles = np.arange(_ORIENTATION_COUNT) * np.pi / _ORIENTATION_COUNT
    shapes = [(1.0, 0.0), *((ratio, angle) for ratio in _ASPECT_RATIOS for angle in angles)]
    rows = []
    for ratio, angle in shapes:
        minor_axis = (2 / (1 + ratio**2)) ** 0.5
        rows += [(scale * ratio * minor_axis, scale * minor_axis, angle) for scale in _SCALES]
    return np.array(rows)


def _compute_ellipse_coordinates(points: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the (ellipses, points) elliptic radius of (2, points) positions (y, x), and its gradient's magnitude."""
    major_axes, minor_axes, angles = _list_ellipses().T[:, :, None]
    y, x = points
    along = (y * np.sin(angles) + x * np.cos(angles)) / major_axes
    across = (y * np.cos(angles) - x * np.sin(angles)) / minor_axes
    radii = np.hypot(along, across)
    return radii, np.hypot(along / major_axes, across / minor_axes) / radii


def _build_edge_templates() -> FloatArray:
    """Return (ellipses, pixels) weights: the mean just outside each ellipse minus the mean just inside."""
    points = (np.indices((_PATCH_SIZE, _PATCH_SIZE)).reshape(2, -1) - (_PATCH_SIZE - 1) / 2) / _RADIUS_PX
    radii, slopes = _compute_ellipse_coordinates(points)
    distances = (radii - 1) / slopes * _RADIUS_PX / _EDGE_SIGMA_PX
    weights = distances * np.exp(-0.5 * distances**2)
    outside, inside = (side / side.sum(axis=1, keepdims=True) for side in (weights.clip(min=0), weights.clip(max=0)))
    templates: FloatArray = outside - inside
    templates[: len(_SCALES)] *= _CIRCLE_PREFERENCE
    return templates.astype(np.float32)


def _build_ellipse_borders(ray_count: int) -> FloatArray:
    radii, _ = _compute_ellipse_coordinates(build_ray_directions(ray_count))
    return (_BORDER_FACTOR / radii).astype(np.float32)


def fit_ellipses(volume: Volume, circles: Particles) -> Particles:
    """Give each circle, whose radius is that of an object's box, the border of the ellipse that fits best."""
    backend = volume.backend
    patches = cut_patches(volume, circles.centres, circles.radius / np.float32(_RADIUS_PX), _PATCH_SIZE)
    edges = backend.ops.mix_samples(backend.get_constant(_build_edge_templates), patches.reshape(len(circles), -1, 1))
    borders = backend.get_constant(_build_ellipse_borders, circles.border.shape[1])
    return replace(circles, border=borders[backend.xp.abs(edges[:, :, 0]).argmax(axis=1)] * circles.radius[:, None])
