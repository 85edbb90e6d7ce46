"""The size and shape of outlines and surfaces. In a measure's name, `{unit}` stands for the unit of length."""

import numpy as np

from gpuinvariants.backend import get_backend
from gpuinvariants.particles import Particles
from gpuinvariants.sampling.rays import get_border_points, smooth_border
from gpuinvariants.types import FloatArray

_POLYGON_VERTEX_COUNT = 256


def measure_outlines(outlines: Particles) -> dict[str, FloatArray]:
    """Return each outline's measures by name.

    `diameter` is that of the circle of equal area, the axes are those of the ellipse with equal second moments, and
    `circularity` is 4π area / perimeter², which is 1 for a circle.
    """
    xp = get_backend(outlines.border).xp
    max_harmonic = outlines.border.shape[1] // 2 - 1
    border = smooth_border(outlines.border, max_harmonic, _POLYGON_VERTEX_COUNT)
    points = get_border_points(border)
    area = np.pi * (border**2).mean(axis=1)
    perimeter = xp.sqrt(((points - xp.roll(points, 1, axis=2)) ** 2).sum(axis=1)).sum(axis=1)

    # In polar coordinates the second moments are integrals of the radius to the fourth power.
    y = points[:, 0] * border
    x = points[:, 1] * border
    yy, xx, xy = (np.pi / 2 * product.mean(axis=1) / area for product in (y * y, x * x, x * y))
    mean_eigenvalue = (yy + xx) / 2
    eigenvalue_offset = xp.hypot((yy - xx) / 2, xy)
    return {
        "area_{unit}2": area,
        "diameter_{unit}": 2 * xp.sqrt(area / np.pi),
        "perimeter_{unit}": perimeter,
        "major_axis_{unit}": 4 * xp.sqrt(mean_eigenvalue + eigenvalue_offset),
        "minor_axis_{unit}": 4 * xp.sqrt(mean_eigenvalue - eigenvalue_offset),
        "circularity": 4 * np.pi * area / perimeter**2,
    }


def measure_surfaces(surfaces: Particles) -> dict[str, FloatArray]:
    """Return each surface's measures by name.

    `diameter` is that of the sphere of equal volume, and the axes are those of the ellipsoid with equal second moments.
    """
    border = surfaces.border
    xp = get_backend(border).xp
    volume = 4 / 3 * np.pi * surfaces.radius**3
    directions = surfaces.sphere.get_unit_vectors(border)
    moments = (directions * (border**5 * surfaces.sphere.get_weights(border))[:, None]) @ directions.T
    minor, middle, major = 2 * xp.sqrt(xp.linalg.eigvalsh(moments) * (4 * np.pi / volume[:, None])).T
    return {
        "volume_{unit}3": volume,
        "diameter_{unit}": 2 * surfaces.radius,
        "major_axis_{unit}": major,
        "middle_axis_{unit}": middle,
        "minor_axis_{unit}": minor,
    }
