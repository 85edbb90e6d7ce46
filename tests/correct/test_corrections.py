"""Properties that all corrections share."""

from dataclasses import replace

import numpy as np
import pytest
import tifffile

import gpuinvariants as gi
from gpuinvariants.io.image_writer import write_tiff
from tests.compare import match_particles
from tests.correct import faults


def apply_uniform_flat_field(volume):
    return gi.FlatField.from_blank(faults.simulate_blank(np.ones(volume.shape[1:]), dark=0)).apply(volume)


def modulate_and_section(volume):
    x = np.arange(volume.shape[2])
    grids = [1 + np.cos(x / 1.7 + index * 2 * np.pi / 3) for index in range(3)]
    return gi.optical_section([replace(volume, data=volume.data * grid) for grid in grids])


CORRECTIONS = {
    "flat field": apply_uniform_flat_field,
    "background": lambda volume: gi.remove_background(volume, radius=20),
    "photons": gi.Camera(gain=44, offset=3).photons,
    "exposures": lambda volume: gi.merge_exposures([volume, replace(volume, data=volume.data // 2)], saturation=255),
    "section": modulate_and_section,
    "deconvolution": lambda volume: gi.deconvolve(volume, gi.model_psf(volume, 1.3, 0.5, 1.5, confocal=True), 3),
}


def detect_and_outline(volume):
    return gi.outline(volume, gi.detect_spheres(volume, (6, 20), "transmitted"))


@pytest.mark.parametrize("correction", CORRECTIONS)
def test_correction_preserves_the_particles_of_a_clean_stack(correction, clean_stack):
    actual = detect_and_outline(CORRECTIONS[correction](clean_stack))
    expected = detect_and_outline(clean_stack)
    indices, _ = match_particles(actual, expected.centres, expected.radius)
    assert len(actual) == len(expected)
    np.testing.assert_allclose(actual.centres[indices], expected.centres, atol=0.5)
    np.testing.assert_allclose(actual.radius[indices], expected.radius, atol=0.2)


def test_output_preserves_colour_and_a_partial_voxel_size(tmp_path):
    image = np.random.default_rng(0).integers(50, 200, (30, 40, 3), np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", image, ome=True, metadata={"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5})
    (output_path,) = gi.correct_files(tmp_path / "a.tif", tmp_path / "out", background=4)
    corrected = gi.read(output_path)
    assert corrected.rgb
    assert corrected.voxel_size == (None, 0.5, 0.5)


def test_errors_name_the_cause_of_an_unusable_recording(small_stack, tmp_path, run_cli):
    images = {
        "stack": small_stack.grey,
        "small": np.ones((9, 9)),
        "black": np.zeros(small_stack.shape[1:]),
        "white": np.full(small_stack.shape, 255, np.uint8),
    }
    paths = {name: tmp_path / f"{name}.tif" for name in images}
    for name, grey in images.items():
        write_tiff(paths[name], gi.Volume(grey, small_stack.voxel_size))

    def get_error(*arguments):
        return run_cli(*arguments, "--out", tmp_path / "out", fails=True)

    for blank, cause in (("small", "same camera"), ("black", "lamp"), ("white", "overexposed")):
        for command in (["correct"], ["analyze", "--mode", "transmitted", "--radius", "6,20"]):
            error = get_error(*command, paths["stack"], "--flat-field", paths[blank])
            assert cause in error
            assert paths[blank].name in error
    assert "well exposed" in get_error("correct", paths["stack"], paths["white"], "--exposures", "2")
    assert "5 or more" in get_error("correct", paths["stack"], "--flat-field", "estimate")
    assert "noise" in get_error("correct", paths["stack"], "--camera-from", paths["white"])
    assert "empty" in get_error("correct", paths["stack"], "--psf", paths["black"])
    assert not (tmp_path / "out").exists()
