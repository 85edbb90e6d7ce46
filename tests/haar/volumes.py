"""Synthetic volumes, which are rendered exactly in any pose."""

import numpy as np
from scipy.spatial.transform import Rotation

import gpuinvariants as gi

IDENTITY = Rotation.identity()


def make_blob_volume(
    seed, rotation=IDENTITY, shift=(0, 0, 0), shape=(26, 28, 30), voxel_size=(1.0, 1.0, 1.0), channel_count=1
):
    """Five Gaussian blobs per channel, rotated and shifted as one rigid body."""
    rng = np.random.default_rng(seed)
    positions = (np.indices(shape).T - (np.array(shape) - 1) / 2) * voxel_size
    axis_mask = [shape[0] > 1, 1, 1]
    data = np.zeros((channel_count, *shape))
    for channel in data:
        for _ in range(5):
            centre = rotation.apply(rng.uniform(-3, 3, 3) * axis_mask) + shift
            sigma = rng.uniform(1.2, 1.6)
            amplitude = rng.uniform(0.5, 2)
            channel += amplitude * np.exp(-0.5 * ((positions - centre) ** 2).sum(axis=3) / sigma**2).T
    return gi.Volume(data, voxel_size)


def make_noise_volume(seed, shape=(9, 12, 11)):
    return gi.Volume(np.random.default_rng(seed).random(shape), (1, 1, 1))
