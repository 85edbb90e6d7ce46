"""The whole pipeline in confocal mode."""

import numpy as np
import pytest

import gpuinvariants as gi
from gpuinvariants.io.image_writer import write_tiff
from tests.compare import read_csv_rows
from tests.embryo_simulator import simulate_embryo


def get_sphere(row):
    """Return (z, y, x, radius)."""
    return np.array([float(row[name]) for name in ("z_um", "y_um", "x_um", "radius_um")])


def read_decisions(result_directory):
    return [float(row["decision"]) for row in read_csv_rows(result_directory / "particles.csv")]


@pytest.fixture(scope="module")
def demo_directory(tmp_path_factory):
    return gi.demo(tmp_path_factory.mktemp("confocal") / "demo", mode="confocal", backend="cpu").folder.parent


def test_simulated_grains_are_detected_measured_and_classified(demo_directory):
    detections = read_csv_rows(demo_directory / "result/particles.csv")
    is_correct = []
    errors = []
    for truth in read_csv_rows(demo_directory / "sample/truth.csv"):
        candidates = [row for row in detections if row["stack"] == truth["stack"]]
        nearest = min(candidates, key=lambda row: np.linalg.norm(get_sphere(row) - get_sphere(truth)))
        error = abs(get_sphere(nearest) - get_sphere(truth))
        if truth["taxon"] == "dust":
            assert nearest["label"] == "unknown" or np.linalg.norm(error) > 4
        else:
            is_correct.append(nearest["best_label"] == truth["taxon"])
            errors.append(error)
    assert np.max(errors) < 3
    assert np.mean(errors, axis=0).max() < 0.4
    assert np.mean(is_correct) >= 0.93
    assert 'width="336"' in (demo_directory / "report.html").read_text("utf-8")  # three views of each grain


def test_reclassify_reproduces_the_decisions(demo_directory, tmp_path):
    result = gi.reclassify(demo_directory / "demo.model", demo_directory / "result", tmp_path / "out")
    np.testing.assert_allclose(read_decisions(result.folder), read_decisions(demo_directory / "result"), atol=0.02)


@pytest.mark.parametrize("method", ["nearest", "intersection"])
def test_thesis_descriptor_and_classifiers_separate_taxa(method, demo_directory, tmp_path, run_cli):
    for taxon in ("Alnus", "Artemisia", "Ambrosia"):
        for index, path in enumerate(sorted((demo_directory / "grains" / taxon).iterdir())[:8]):
            class_directory = tmp_path / ("test" if index % 2 else "train") / taxon
            class_directory.mkdir(parents=True, exist_ok=True)
            (class_directory / path.name).symlink_to(path)
    model_path = tmp_path / "thesis.model"
    options = ("--mode", "confocal", "--kind", "misp-thesis", "--classifier", method)
    run_cli("train", tmp_path / "train", *options, "--out", model_path)
    assert gi.evaluate(model_path, tmp_path / "test")["accuracy"] == 1


def test_tiled_particles_match_untiled_particles(tmp_path):
    volume = simulate_embryo(3, 30)[0]
    path = tmp_path / "volume.tif"
    write_tiff(path, gi.Volume(np.tile(volume.grey, (1, 2, 2))[:, 20:, :-30], volume.voxel_size))

    def find_spheres(tile_voxels):
        result = gi.analyze(path, tmp_path / str(tile_voxels), mode="confocal", radius=(6, 10), tile_voxels=tile_voxels)
        return np.array([get_sphere(row) for row in read_csv_rows(result.folder / "particles.csv")])

    untiled = find_spheres(10**9)
    tiled = find_spheres(51 * 110**2)
    assert len(untiled) == len(tiled) > 90
    assert np.linalg.norm(untiled[:, None] - tiled, axis=2).min(axis=1).max() < 0.1


def test_backends_agree(cuda, tmp_path, run_cli):
    path = tmp_path / "volume.tif"
    write_tiff(path, gi.simulate_volume(1, grains=2, dust_particles=0, shape=(56, 130, 150))[0])
    assert "agree" in run_cli("validate", path, "--mode", "confocal", "--radius", "6,18")
    run_cli("analyze", path, "--mode", "confocal", "--radius", "6,18", "--out", tmp_path / "out")
    assert len(read_csv_rows(tmp_path / "out/particles.csv")) == 2


def test_launches_do_not_grow_with_the_particle_count(cuda, emulator):
    """Nor does the outline wait for the device."""
    emulator.is_executing = False
    volume = gi.Volume(np.zeros((8, 16, 16), np.uint8), (2, 1, 1)).to(cuda)
    counts = []
    for particle_count in (2, 2, 30):  # the first run also uploads the constants
        spheres = gi.Particles.from_circles(cuda.xp.ones((particle_count, 3)), cuda.xp.ones(particle_count), "confocal")
        emulator.counts.clear()
        gi.describe(volume, gi.outline(volume, spheres))
        counts.append(dict(emulator.counts))
    assert counts[1] == counts[2]
    assert counts[2].keys() == {"launches"}


def test_replayed_detection_matches_the_cpu(cuda):
    distances = np.linalg.norm(np.indices((16, 32, 32)).T * (2, 1, 1) - 15.3, axis=3).T
    volume = gi.Volume(np.random.default_rng(0).normal(100 - 80 * np.tanh(distances - 8), 2), (2, 1, 1))
    expected = gi.detect_spheres(volume, (7, 9), "confocal")
    for _ in range(3):  # run directly, capture, and replay
        actual = gi.detect_spheres(volume.to(cuda), (7, 9), "confocal")
    assert len(cuda.graphs) == len(expected) == 1
    for actual_array, expected_array in zip(gi.to_host(*actual.arrays), expected.arrays, strict=True):
        np.testing.assert_allclose(actual_array, expected_array, rtol=1e-3)
