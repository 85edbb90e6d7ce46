"""Canonical views and rotation search against exhaustive search."""

import itertools

import numpy as np
from scipy import ndimage

import gpuinvariants as gi
from gpuinvariants import saco
from tests.compare import compute_relative_error


def test_k_medoids_finds_the_optimal_pair():
    points = np.random.default_rng(1).normal(size=(30, 2)) + np.repeat([0, 4], 15)[:, None]
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    expected = min(itertools.combinations(range(30), 2), key=lambda pair: distances[list(pair)].min(axis=0).sum())
    assert sorted(saco.k_medoids(distances, 2)) == list(expected)


def test_distance_is_the_minimum_over_all_rotations(backend):
    views = np.random.default_rng(0).normal(size=(5, 3, 24)).astype("f4")
    rotated_views = np.array([np.roll(views, -shift, 2) for shift in range(24)])
    expected = np.linalg.norm((rotated_views[:, :3, None] - views[3:]).reshape(24, 3, 2, -1), axis=3)
    distances, angles = saco.turn_distances(backend.transfer_array(views[:3]), backend.transfer_array(views[3:]))
    assert compute_relative_error(distances, expected.min(axis=0)) < 1e-5
    assert compute_relative_error(angles, expected.argmin(axis=0) * np.pi / 12) < 1e-5


def test_alignment_undoes_a_rotation():
    grey = gi.simulate_grain("Corylus", 1).grey[10]

    def rotate_and_locate(degrees):
        image = gi.Volume(ndimage.rotate(grey, degrees, reshape=False, mode="nearest"), in_pixels=True)
        return image, gi.locate(image)

    original = rotate_and_locate(0)
    rotated = rotate_and_locate(50)
    _, angles = saco.align(saco.grain_views(*rotated), saco.grain_views(*original))
    expected = saco.grain_pictures(*original, 64, colour=False)
    aligned_error = compute_relative_error(saco.grain_pictures(*rotated, 64, colour=False, angles=angles), expected)
    unaligned_error = compute_relative_error(saco.grain_pictures(*rotated, 64, colour=False), expected)
    assert aligned_error < 0.3 * unaligned_error
