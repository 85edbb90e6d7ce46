"""Flat fields and background removal."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import gpuinvariants as gi
from gpuinvariants.io.image_writer import write_tiff
from tests.compare import compute_relative_error, read_csv_rows
from tests.correct import faults


class ShadedSample(NamedTuple):
    directory: Path
    """Contains sample/, blank.tif and dark.tif."""
    ground_truths: list


@pytest.fixture(scope="module")
def shaded_sample(tmp_path_factory):
    directory = tmp_path_factory.mktemp("shaded")
    (directory / "sample").mkdir()
    response, dark, _ = faults.simulate_camera((520, 600), seed=3)
    ground_truths = []
    for seed in range(8):
        volume, truth = gi.simulate_stack([9, seed], grains=4, dust_particles=0, shape=(20, 520, 600))
        write_tiff(directory / f"sample/{seed}.tif", faults.apply_camera(volume, response, dark))
        ground_truths.append(truth)
    write_tiff(directory / "blank.tif", faults.simulate_blank(response, dark))
    write_tiff(directory / "dark.tif", gi.Volume(dark))
    return ShadedSample(directory, ground_truths)


def compute_normalized_error(volume, reference):
    """Return the relative error after scaling the volume to the mean brightness of `reference`."""
    (grey,) = gi.to_host(volume.grey)
    return compute_relative_error(grey * (reference.grey.mean() / grey.mean()), reference.grey)


def test_flat_field_inverts_the_camera_response(clean_stack, backend):
    response, dark, _ = faults.simulate_camera(clean_stack.shape[1:])
    flat_field = gi.FlatField.from_blank(faults.simulate_blank(response, dark), gi.Volume(dark))
    shaded = faults.apply_camera(clean_stack, response, dark)
    assert compute_normalized_error(shaded, clean_stack) > 0.1
    assert compute_normalized_error(flat_field.apply(shaded.to(backend)), clean_stack) < 0.006


def test_exposure_series_recovers_response_and_dark_values():
    response, dark, _ = faults.simulate_camera((60, 70), speck_count=0)
    times = [10, 50, 90]
    flat_field = gi.FlatField.from_exposures([gi.Volume(response * time + dark) for time in times], times)
    assert compute_relative_error(flat_field.dark[0, 0], dark) < 1e-4
    assert compute_relative_error(flat_field.response[0, 0], response / np.median(response)) < 1e-5


@pytest.mark.parametrize("source", ["blank.tif", "estimate"])
def test_flat_field_removes_camera_dust_and_keeps_all_grains(source, shaded_sample, model_file, tmp_path, run_cli):
    directory, ground_truths = shaded_sample
    flat_field = source if source == "estimate" else directory / source
    options = ("--flat-field", flat_field, "--dark", directory / "dark.tif")
    run_cli("analyze", directory / "sample", "--model", model_file, *options, "--out", tmp_path / "corrected")
    run_cli("analyze", directory / "sample/0.tif", "--model", model_file, "--out", tmp_path / "uncorrected")
    rows = read_csv_rows(tmp_path / "corrected/particles.csv")
    assert len(read_csv_rows(tmp_path / "uncorrected/particles.csv")) > len(ground_truths[0].radii)
    assert len(rows) == sum(len(truth.radii) for truth in ground_truths)

    is_label_correct = []
    for seed, truth in enumerate(ground_truths):
        stack_rows = [row for row in rows if row["stack"] == str(seed)]
        centres = [[float(row["y_um"]), float(row["x_um"])] for row in stack_rows]
        distances = np.linalg.norm(truth.centres[:, None, 1:] - centres, axis=2)
        assert distances.min(axis=1).max() < 1
        labels = np.array([row["label"] for row in stack_rows])
        is_label_correct.extend(labels[distances.argmin(axis=1)] == truth.taxa)
    assert np.mean(is_label_correct) > 0.9


def read_decisions(result_directory):
    rows = read_csv_rows(result_directory / "particles.csv")
    return sorted((float(row["x_um"]), float(row["decision"])) for row in rows)


def test_deferred_flat_field_matches_a_corrected_copy(shaded_sample, model_file, backend, tmp_path, run_cli):
    directory = shaded_sample.directory
    stack = directory / "sample/1.tif"
    options = ("--flat-field", directory / "blank.tif", "--dark", directory / "dark.tif")
    original_bytes = stack.read_bytes()
    run_cli("correct", stack, *options, "--out", tmp_path / "copy", "--backend", "cpu")
    assert stack.read_bytes() == original_bytes
    assert gi.read(tmp_path / "copy/1.tif").voxel_size == pytest.approx(gi.read(stack).voxel_size)

    run_cli("analyze", tmp_path / "copy", "--model", model_file, "--out", tmp_path / "expected", "--backend", "cpu")
    run_cli(
        "analyze", stack, *options, "--model", model_file, "--out", tmp_path / "deferred", "--backend", backend.name
    )
    gi.reclassify(model_file, tmp_path / "deferred", tmp_path / "reclassified", backend="cpu")
    for name in ("deferred", "reclassified"):
        np.testing.assert_allclose(read_decisions(tmp_path / name), read_decisions(tmp_path / "expected"), atol=0.1)
    assert "never replaced" in run_cli("correct", stack, *options, "--out", stack.parent, "--overwrite", fails=True)


def test_dead_pixels_take_their_neighbours_values(small_stack, tmp_path):
    response = np.ones(small_stack.shape[1:])
    response[::17, ::13] = 0
    response[:, 100] = 0
    flat_field = gi.FlatField.from_blank(gi.Volume(response))
    degraded = faults.apply_camera(small_stack, response, dark=0)
    assert compute_relative_error(flat_field.apply(degraded).grey, small_stack.grey) < 0.01

    radius = (6, 20)
    write_tiff(tmp_path / "a.tif", degraded)
    result = gi.analyze(tmp_path / "a.tif", tmp_path / "out", mode="transmitted", radius=radius, flat_field=flat_field)
    assert result.run["particles"] == len(gi.detect_spheres(small_stack, radius, "transmitted"))


def test_background_removal_cancels_shadows(clean_stack, backend):
    expected = gi.remove_background(clean_stack, radius=20)
    shadowed = replace(clean_stack, data=clean_stack.grey * faults.simulate_shadows(clean_stack.shape[1:]))
    assert compute_normalized_error(shadowed, expected) > 0.07
    assert compute_normalized_error(gi.remove_background(shadowed.to(backend), radius=20), expected) < 0.02


def test_background_removal_rejects_an_unknown_mode(small_stack):
    with pytest.raises(gi.InputError, match=r"mode \(--mode\) must be one of .*, not 'Transmitted'"):
        gi.remove_background(small_stack, radius=20, mode="Transmitted")
