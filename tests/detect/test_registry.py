"""The registered detectors and segmenters."""

import subprocess
import sys

import numpy as np
import pytest

import gpuinvariants as gi
from gpuinvariants.detect.registry import DETECTORS
from gpuinvariants.segment.registry import SEGMENTERS
from tests.compare import compute_relative_error, match_particles


@pytest.fixture(scope="module")
def simulated_stacks():
    return [gi.simulate_stack([11, seed], grains=10, dust_particles=10, shape=(36, 700, 800)) for seed in range(3)]


@pytest.mark.parametrize(
    ("detector", "segmenter", "min_recall"), [("votes", "snake", 0.97), ("threshold", "path", 0.8)]
)
def test_grains_are_detected_and_measured(detector, segmenter, min_recall, simulated_stacks):
    matches = []
    radius_errors = []
    for volume, truth in simulated_stacks:
        grains = gi.outline(volume, gi.detect_spheres(volume, (5, 22), "transmitted", detector=detector), segmenter)
        is_pollen = truth.taxa != "dust"
        indices, is_matched = match_particles(grains, truth.centres[is_pollen], truth.radii[is_pollen])
        matches += is_matched.tolist()
        radius_errors += abs(grains.radius[indices] - truth.radii[is_pollen])[is_matched].tolist()
    assert np.mean(matches) >= min_recall
    assert np.mean(radius_errors) < 0.7


def test_threshold_and_snake_agree_between_backends(small_stack, cuda):
    def compute_borders(volume):
        blobs = gi.detect_spheres(volume, (6, 20), "transmitted", detector="threshold")
        return gi.outline(volume, blobs, "snake").border

    assert compute_relative_error(compute_borders(small_stack.to(cuda)), compute_borders(small_stack)) < 1e-3


@pytest.mark.parametrize("noise", [0, 3])
def test_threshold_has_no_detections_in_blank_and_noisy_stacks(noise):
    volume = gi.Volume(np.random.default_rng(0).normal(100, noise, (8, 200, 200)), (1.5, 0.3, 0.3))
    assert not len(gi.detect_spheres(volume, (5, 20), "transmitted", detector="threshold"))


@pytest.mark.parametrize(
    ("registry", "name", "mode", "message"),
    [
        (DETECTORS, "Votes", "transmitted", r"\(--detector\) must be one of 'votes', 'threshold', not 'Votes'"),
        (DETECTORS, "threshold", "confocal", r"In confocal mode, detector \(--detector\) .* 'votes', not 'threshold'"),
        (SEGMENTERS, "snake", "confocal", r"In confocal mode, segmenter \(--segmenter\) .* 'path', not 'snake'"),
    ],
)
def test_unknown_names_and_unsupported_modes_are_rejected(registry, name, mode, message):
    with pytest.raises(gi.InputError, match=message):
        registry.load(name, mode)


def test_registries_do_not_import_numpy():
    code = "import sys, gpuinvariants.detect.registry, gpuinvariants.segment.registry; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
