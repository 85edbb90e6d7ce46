"""The validation of `analyze`'s keywords."""

import dataclasses
import inspect

import pytest

import gpuinvariants as gi


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"mode": "Confocal"}, r"mode \(--mode\).*'Confocal'"),
        ({"radius": (9, 3)}, r"radius \(--radius MIN,MAX\).*\(9, 3\)"),
        ({"radius": 9}, r"radius \(--radius MIN,MAX\).*not 9"),
        ({"least_score": 0}, r"least_score \(--least-score\).*not 0"),
        ({"air_per_mm2": -1}, r"air_per_mm2 \(--air-per-mm2\).*not -1"),
        ({"tile_voxels": 0}, r"tile_voxels \(--tile-voxels\).*not 0"),
        ({"detector": "hough"}, r"detector \(--detector\).*'hough'"),
        ({"segmenter": "watershed"}, r"segmenter \(--segmenter\).*'watershed'"),
        ({"mode": "confocal", "detector": "threshold"}, r"confocal.*detector \(--detector\).*'threshold'"),
        ({"mode": "confocal", "segmenter": "snake"}, r"confocal.*segmenter \(--segmenter\).*'snake'"),
        ({"images_are": "layers"}, r"images_are \(--images-are\).*'layers'"),
        ({"every_scene": True, "scene": 1}, r"every_scene \(--every-scene\).*scene \(--scene\)"),
        ({"every_scene": True, "images_are": "planes"}, r"every_scene \(--every-scene\).*--images-are"),
        ({"masks": "masks.tif", "detector": "threshold"}, r"detector \(--detector\).*masks \(--masks\)"),
        ({"masks": "masks.tif", "least_score": 0.3}, r"least_score \(--least-score\).*masks \(--masks\)"),
        ({"threads": 0}, r"threads \(--threads\).*not 0"),
        ({"gpus": "all", "backend": "cpu"}, r"gpus \(--gpus\).*--backend cpu"),
    ],
    ids=str,
)
def test_invalid_option_fails_before_the_first_stack(options, expected_message, tmp_path):
    (tmp_path / "unreadable.tif").touch()
    with pytest.raises(gi.InputError, match=expected_message):
        gi.analyze(tmp_path / "unreadable.tif", tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_unknown_keyword_is_a_type_error(tmp_path):
    with pytest.raises(TypeError, match="banana"):
        gi.analyze(tmp_path, tmp_path / "out", banana=1)


@pytest.mark.parametrize("settings_class", [gi.Analysis, gi.Reading])
def test_analyze_accepts_every_setting_with_its_default(settings_class):
    parameters = inspect.signature(gi.analyze).parameters
    for field in dataclasses.fields(settings_class):
        assert parameters[field.name].default == field.default
