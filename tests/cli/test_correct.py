"""The parameters of `correct_files`. tests/correct checks the corrections themselves."""

import json

import numpy as np
import pytest
import tifffile

import gpuinvariants as gi


@pytest.fixture
def image_path(tmp_path):
    path = tmp_path / "image.tif"
    tifffile.imwrite(path, np.random.default_rng(0).integers(100, 200, (64, 64), np.uint8))
    return path


@pytest.mark.parametrize(
    ("keywords", "expected_message"),
    [
        ({"optics": (0.8, 0.5, 1.33), "mode": "Confocal"}, r"mode \(--mode\) must be one of .* not 'Confocal'"),
        ({"exposures": 1, "bleaching": "Uniform"}, r"bleaching \(--bleaching\) must be one of"),
        ({"background": 5, "bleaching": "nonuniform"}, "no effect without exposures"),
        ({"background": 5, "iterations": 3}, "no effect without psf"),
        ({"background": 0, "phases": 3}, r"background \(--background\) must be positive, not 0"),
        ({"psf": "bead.tif", "optics": (0.8, 0.5, 1.33)}, "not both"),
        ({"mode": "confocal"}, "Specify a correction"),
    ],
)
def test_invalid_or_ignored_parameter_is_an_error(keywords, expected_message, image_path, tmp_path):
    with pytest.raises(gi.InputError, match=expected_message):
        gi.correct_files(image_path, tmp_path / "out", **keywords)
    assert not (tmp_path / "out").exists()


def test_unknown_keyword_is_a_type_error(image_path, tmp_path):
    with pytest.raises(TypeError, match="banana"):
        gi.correct_files(image_path, tmp_path / "out", background=5, banana=1)
    with pytest.raises(TypeError, match="banana"):
        gi.validate(image_path, banana=1)


def test_record_names_the_inputs_and_steps(image_path, tmp_path):
    blank_path = tmp_path / "blank.tif"
    tifffile.imwrite(blank_path, np.full((64, 64), 180, np.uint8))
    gi.correct_files(image_path, tmp_path / "out", flat_field=blank_path, background=np.float32(5), pixels=True)
    record = json.loads((tmp_path / "out/corrections.json").read_text())
    assert record["format"] == 1
    assert record["files"] == {"image.tif": [str(image_path)]}
    assert record["corrections"]["flat_field"] == str(blank_path)
    assert record["corrections"]["background"] == 5
