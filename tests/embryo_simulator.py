"""Crowded embryos: solid nuclei of unequal brightness, blurred far along z, in haze and heavy noise."""

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

import gpuinvariants as gi

VOXEL_SIZE = (2.18, 1.0, 1.0)


def simulate_embryo(seed, nucleus_count=45, radius=(6.5, 9.5), shape=(51, 120, 120)):
    """The volume, and each nucleus's centre and radius."""
    rng = np.random.default_rng(seed)
    grid = np.moveaxis(np.indices(shape), 0, 3) * VOXEL_SIZE
    volume_centre = np.array(shape) * VOXEL_SIZE / 2
    fluorescence = np.zeros(shape)
    centres = np.empty((0, 3))
    radii = np.empty(0)
    while len(radii) < nucleus_count:
        centre = volume_centre + rng.uniform(-44, 44, 3)
        nucleus_radius = rng.uniform(*radius)
        if (
            np.linalg.norm(centre - volume_centre) < 44
            and (np.linalg.norm(centres - centre, axis=1) > 1.05 * (radii + nucleus_radius)).all()
        ):
            centres = np.vstack([centres, centre])
            radii = np.append(radii, nucleus_radius)
            window = tuple(
                slice(max(int((position - 15) / step), 0), int((position + 15) / step))
                for position, step in zip(centre, VOXEL_SIZE, strict=True)
            )
            stretch = np.exp(np.array([0.15, 0, -0.15]) * rng.random())
            is_inside = (
                np.linalg.norm((grid[window] - centre) @ Rotation.random(rng=rng).as_matrix() / stretch, axis=3)
                < nucleus_radius
            )
            fluorescence[window] += is_inside * 330 * rng.lognormal(0, 0.35) * np.exp(-centre[0] / 150)
    fluorescence *= 1 + 0.25 * ndimage.gaussian_filter(rng.normal(size=shape), (0.7, 1.5, 1.5)) / 0.12
    signal = 0.7 * ndimage.gaussian_filter(fluorescence, (1.6, 0.9, 0.9)) + 0.45 * ndimage.gaussian_filter(
        fluorescence, (6, 3, 3)
    )
    signal += 10 * (np.linalg.norm(grid - volume_centre, axis=3) < 52) + 5
    counts = 96 + rng.gamma(rng.poisson(np.maximum(signal, 0) / 20) + 1e-9, 20) + rng.normal(0, 2, shape)
    return gi.Volume(counts.astype(np.uint16), VOXEL_SIZE), centres, radii
