"""End-to-end accuracy on two simulators, after training on 20 single grains per taxon."""

import numpy as np
import pytest

import gpuinvariants as gi
from gpuinvariants.io.image_writer import write_tiff
from tests.compare import match_particles
from tests.ring_simulator import KINDS, VOXEL_SIZE, simulate_ring_grain, simulate_ring_stack


@pytest.fixture
def package_simulation(model_file):
    """A model, and stacks with their true centres, radii and taxa, from the package's simulator."""

    def generate_stacks():
        for seed in range(6):
            volume, truth = gi.simulate_stack([77, seed], grains=18, dust_particles=14, shape=(40, 900, 1100))
            yield volume, truth.centres, truth.radii, truth.taxa

    return gi.load_model(model_file), generate_stacks()


@pytest.fixture
def ring_simulation(tmp_path):
    """The same from the tests' independent simulator."""
    for kind_index, kind in enumerate(KINDS):
        (tmp_path / kind).mkdir()
        for seed in range(20):
            grain = gi.Volume(simulate_ring_grain(kind, [kind_index, seed]), VOXEL_SIZE)
            write_tiff(tmp_path / kind / f"{seed}.tif", grain)

    def generate_stacks():
        for seed in range(5):
            stack, centres, radii, taxa = simulate_ring_stack([77, seed])
            yield gi.Volume(stack, VOXEL_SIZE), centres, radii, taxa

    return gi.train(tmp_path, mode="transmitted", backend="cpu"), generate_stacks()


@pytest.mark.parametrize("simulation", ["package_simulation", "ring_simulation"])
def test_detection_measurement_and_classification_accuracy(simulation, request):
    model, stacks = request.getfixturevalue(simulation)
    detected = []
    correctly_classified = []
    radius_errors = []
    depth_errors = []
    false_positive_count = 0
    dust_count = 0
    for volume, centres, radii, taxa in stacks:
        particles = gi.outline(volume, gi.detect_spheres(volume, model.radius, model.mode))
        labels = model.predict(model.describe(volume, particles), particles.score).label
        is_pollen = taxa != "dust"
        rows, is_matched = match_particles(particles, centres[is_pollen], radii[is_pollen])
        detected.extend(is_matched)
        correctly_classified.extend(is_matched & (labels[rows] == taxa[is_pollen]))
        radius_errors.extend(abs(particles.radius[rows] - radii[is_pollen])[is_matched])
        depth_errors.extend(abs(particles.centres[rows, 0] - centres[is_pollen, 0])[is_matched])
        false_positive_count += np.count_nonzero(np.delete(labels, rows[is_matched]) != "unknown")
        dust_count += np.count_nonzero(~is_pollen)

    print(f"{len(detected)} grains: {np.mean(detected):.3f} detected, {np.mean(correctly_classified):.3f} correct")
    print(f"Mean errors in µm: radius {np.mean(radius_errors):.3f}, depth {np.mean(depth_errors):.3f}")
    print(f"{false_positive_count} of {dust_count} dust particles counted as pollen")
    assert np.mean(detected) >= 0.97
    assert np.mean(radius_errors) < 0.7
    assert np.mean(depth_errors) < 2
    assert np.mean(correctly_classified) >= 0.93
    assert false_positive_count <= 0.02 * dust_count
