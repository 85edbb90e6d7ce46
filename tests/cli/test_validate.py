"""`validate` reports every difference between the backends, and every comparison that it could not make."""

import math

import numpy as np
import pytest
import tifffile

import gpuinvariants as gi
from gpuinvariants.diagnostics.validation import compute_relative_difference, match_particles
from gpuinvariants.pipeline import stages

DISC_OPTIONS = {"pixels": True, "radius": (8, 14)}


def write_disc_image(path, contrast=60):
    y, x = np.indices((64, 64)) - 31.5
    disc = 1 - np.tanh(np.hypot(y, x) - 11)
    tifffile.imwrite(path, np.random.default_rng(0).normal(200 - contrast * disc, 0.5).astype(np.uint8))
    return path


@pytest.mark.parametrize(
    ("actual", "reference", "expected"),
    [
        ([3, 5], [3, 4], 0.2),
        ([3, 5, math.inf], [3, 4, math.inf], 0.2),
        ([3, math.nan], [3, 4], math.inf),
        ([3, math.nan], [3, math.nan], math.inf),
        ([3], [3, 3], math.inf),
    ],
)
def test_relative_difference_never_hides_a_nan_or_a_shape(actual, reference, expected):
    assert compute_relative_difference(np.array(actual), np.array(reference)) == pytest.approx(expected)


def test_duplicate_detection_has_no_match():
    reference = gi.Particles.from_circles(np.array([[0.0, 20, 20]]), np.array([10.0]))
    actual = gi.Particles.from_circles(np.array([[0.0, 21, 20], [0, 20, 20]]), np.array([10.0, 10]))
    assert [indices.tolist() for indices in match_particles(reference, actual)] == [[0], [1]]


def test_particle_that_cuda_misses_is_a_disagreement(cuda, tmp_path, monkeypatch):
    original = stages.detect_spheres

    def detect_nothing_on_cuda(volume, *arguments, **keywords):
        particles = original(volume, *arguments, **keywords)
        return particles[:0] if volume.backend is cuda else particles

    monkeypatch.setattr(stages, "detect_spheres", detect_nothing_on_cuda)
    validation = gi.validate(write_disc_image(tmp_path / "disc.tif"), **DISC_OPTIONS)
    assert not validation.passed
    assert "found on cpu only (detect)" in validation.disagreements[0]
    assert [(row["stage"], row["particles"]) for row in validation.stages] == [
        ("detect", 0),
        ("outline", 1),
        ("describe", 1),
    ]


def test_stages_without_particles_are_reported_as_skipped(cuda, tmp_path):
    validation = gi.validate(write_disc_image(tmp_path / "empty.tif", contrast=0), **DISC_OPTIONS)
    assert [row["stage"] for row in validation.stages] == ["detect"]
    assert "not compared" in validation.skipped[0]
