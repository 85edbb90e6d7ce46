"""A pixel size for a model that was trained without one, the short forms of a voxel size, and `info MODEL`."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

import gpuinvariants as gi
from gpuinvariants.io.image_writer import write_tiff

KINDS_DIRECTORY = Path(__file__).parents[1] / "stored/format-1/kinds"
PIXEL_SIZE = 0.37


@pytest.mark.parametrize("path", sorted(KINDS_DIRECTORY.glob("*.model")), ids=lambda path: path.stem)
def test_calibrated_model_of_each_kind_gives_the_decisions_in_pixels(path, tmp_path):
    pixel_model = replace(gi.load_model(path), in_pixels=True)
    gi.save_model(gi.calibrate_model(pixel_model, PIXEL_SIZE), tmp_path / "calibrated.model")
    model = gi.load_model(tmp_path / "calibrated.model")
    volume = replace(gi.read(KINDS_DIRECTORY / f"{model.mode}.tif", backend="cpu"), voxel_size=(PIXEL_SIZE,) * 3)
    pixel_volume = replace(volume, in_pixels=True)
    grain = gi.locate(pixel_volume, model.mode)
    scaled_grain = replace(grain, centres=grain.centres * PIXEL_SIZE, border=grain.border * PIXEL_SIZE)

    # The stored models were fitted to other lengths, and clipping would hide an error in those.
    expected = pixel_model.describe(pixel_volume, grain) - pixel_model.classifier.centre
    actual = model.describe(volume, scaled_grain) - model.classifier.centre
    np.testing.assert_allclose(actual, expected, atol=0.02, rtol=1e-3)
    assert model.radius == pytest.approx(np.multiply(pixel_model.radius, PIXEL_SIZE))


@dataclass(frozen=True)
class LinearRadius(gi.Descriptor):
    def describe(self, volume, particles):
        return particles.radius[:, None]


def test_feature_that_is_linear_in_length_is_refused():
    model = replace(gi.load_model(KINDS_DIRECTORY / "two-point.model"), descriptor=LinearRadius(), in_pixels=True)
    with pytest.raises(gi.InputError, match=r"LinearRadius .* Train again"):
        gi.calibrate_model(model, PIXEL_SIZE)


def test_commands_lead_from_crops_without_a_size_to_concentrations(run_cli, tmp_path):
    def write_sharpest_layer(path, volume):
        layer = volume.grey[np.diff(volume.grey.astype(float)).std(axis=(1, 2)).argmax()]
        path.parent.mkdir(parents=True, exist_ok=True)
        write_tiff(path, gi.Volume(layer))
        return layer

    for taxon in ("Ambrosia", "Corylus"):
        for seed in range(4):
            layer = write_sharpest_layer(tmp_path / "crops" / taxon / f"{seed}.tif", gi.simulate_grain(taxon, seed))
    write_tiff(tmp_path / "field.tif", gi.Volume(np.pad(layer, 100, constant_values=np.median(layer[0]))))
    pixel_model = tmp_path / "pixels.model"
    model = tmp_path / "calibrated.model"
    analyze = (
        "analyze",
        tmp_path / "field.tif",
        "--voxel-size",
        "0.3225",
        "--air-per-mm2",
        0.08,
        "--out",
        tmp_path / "out",
    )

    run_cli("train", tmp_path / "crops", "--mode", "transmitted", "--out", pixel_model)
    assert "gpuinvariants calibrate" in run_cli(*analyze, "--model", pixel_model, fails=True)
    run_cli("calibrate", pixel_model, "--pixel-size", 0.3225, "--out", model)
    run_cli(*analyze, "--model", model)
    record = json.loads((tmp_path / "out/run.json").read_text())
    assert record["counts"]["Corylus"] == 1
    assert record["air_m3"] == pytest.approx(0.08 * record["area_mm2"])
    assert "micrometres already" in run_cli("calibrate", model, "--pixel-size", 1, "--out", tmp_path / "x", fails=True)

    info = json.loads(run_cli("info", model, "--json"))
    assert (info["classes"], info["unit"], info["kind"]) == (["Ambrosia", "Corylus"], "um", "misp")
    assert info["sha256"] == record["model"]["sha256"]
    assert info["held_out"]["Corylus"]["count"] == 4
    assert "classes: Ambrosia, Corylus\n" in run_cli("info", pixel_model)


@pytest.mark.parametrize("path", sorted(KINDS_DIRECTORY.glob("*.model")), ids=lambda path: path.stem)
def test_info_of_each_stored_model_is_json(path):
    info = json.loads(json.dumps(gi.model_info(path)))
    assert info["kind"] == path.stem.removesuffix("-confocal")
    assert info["held_out"] == {}


@pytest.mark.parametrize(
    ("voxel_size", "expected"),
    [(0.5, (None, 0.5, 0.5)), (np.float32(2), (None, 2, 2)), ([0.5, 0.25], (None, 0.5, 0.25)), (np.ones(3), (1, 1, 1))],
)
def test_voxel_size_of_a_single_image_needs_no_z(voxel_size, expected):
    assert gi.Volume(np.zeros((4, 4)), voxel_size).voxel_size == gi.Reading(voxel_size).voxel_size == expected


@pytest.mark.parametrize("voxel_size", [0, "0.5", (), (1, 1, 1, 1), (np.nan, 1)])
def test_invalid_voxel_size_is_named(voxel_size):
    with pytest.raises(gi.InputError, match=r"^voxel_size"):
        gi.Reading(voxel_size)


def test_stack_needs_z():
    with pytest.raises(gi.InputError, match="no z spacing"):
        gi.detect_spheres(gi.Volume(np.zeros((5, 64, 64)), 0.5), (3, 9), "confocal")
