"""Simulated faults of a recording, for the tests and for the pictures in the docs."""

import numpy as np
from scipy import ndimage

import gpuinvariants as gi


def simulate_camera(shape, speck_count=4, seed=0):
    """Return a response with 45 % vignetting and grain-sized specks, a dark image, and the specks' (y, x) centres."""
    rng = np.random.default_rng(seed)
    y, x = np.indices(shape)
    response = 1 - 0.45 * ((y / shape[0] - 0.5) ** 2 + (x / shape[1] - 0.5) ** 2) * 2
    speck_centres = rng.uniform(0.15, 0.85, (speck_count, 2)) * shape
    speck_radii = rng.uniform(25, 40, speck_count)
    for (row, column), radius in zip(speck_centres, speck_radii, strict=True):
        rim_distance = np.hypot(y - row, x - column) - radius
        response *= 1 - 0.2 * np.clip(-rim_distance, 0, 1) - 0.35 * np.exp(-((rim_distance / 2.5) ** 2))
    response *= rng.normal(1, 0.01, shape)
    dark = rng.normal(6, 0.7, shape)
    return response, dark, speck_centres


def apply_camera(volume, response, dark):
    return gi.Volume(np.rint(volume.grey * response + dark).clip(0, 255).astype(np.uint8), volume.voxel_size)


def simulate_blank(response, dark, frame_count=8):
    illumination = np.random.default_rng(1).normal(190, 2, (frame_count, *response.shape))
    return apply_camera(gi.Volume(illumination), response, dark)


def simulate_shadows(shape):
    """Return the transmittance of dust that is far out of focus."""
    field = ndimage.gaussian_filter(np.random.default_rng(2).normal(size=shape), 110)
    return 1 - 0.35 * (field - field.min()) / np.ptp(field)


def simulate_fluorescence(shape=(12, 160, 200), seed=3):
    """Return the photon counts of beads whose brightness spans a factor of 100."""
    rng = np.random.default_rng(seed)
    photons = np.full(shape, 12.0)
    positions = np.moveaxis(np.indices(shape), 0, 3) * (3, 1, 1)
    for brightness in np.geomspace(40, 4000, 16):
        centre = (18, *rng.uniform(0.1, 0.9, 2) * shape[1:])
        photons += brightness * np.exp(-((np.linalg.norm(positions - centre, axis=3) / 11) ** 2))
    return photons


def simulate_exposures(photons, factors, offset=20):
    """Return a noisy 10-bit recording for each exposure factor."""
    rng = np.random.default_rng(4)
    return [
        gi.Volume(np.minimum(rng.poisson(photons * factor) + offset, 1023).astype(np.uint16), (1, 1, 1))
        for factor in factors
    ]


def simulate_structured_illumination(focused, haze, phase_count, flicker=0.06):
    """Return a stack with each layer's phases as consecutive planes, under a flickering lamp."""
    rng = np.random.default_rng(5)
    x = np.arange(focused.shape[2])
    phases = [
        (focused * (1 + np.cos(x / 1.7 + 2 * np.pi * index / phase_count)) + haze) * rng.normal(1, flicker)
        for index in range(phase_count)
    ]
    return gi.Volume(np.stack(phases, axis=1).reshape(-1, *focused.shape[1:]), (1, 1, 1))
