"""The voting detector in transmitted light."""

from dataclasses import replace

import numpy as np
import pytest

import gpuinvariants as gi
from tests.compare import match_particles, read_csv_rows
from tests.ring_simulator import VOXEL_SIZE

GREY_TRANSFORMS = {
    "dim": lambda grey: grey // 6,
    "12-bit": lambda grey: grey.astype(np.uint16) * 16,
    "float": lambda grey: grey / np.float32(255e3),
    "inverted": lambda grey: 255 - grey,
    "offset": lambda grey: grey - 500.0,
}


def detect_and_outline(volume, radius=(5, 25)):
    return gi.outline(volume, gi.detect_spheres(volume, radius, "transmitted"))


def test_annotated_grains_of_a_real_slide_are_detected(data_directory):
    pixel_size = 0.25
    volume = gi.read(data_directory / "fields/bci/planes", voxel_size=(2, pixel_size, pixel_size), backend="cpu")
    annotations = read_csv_rows(data_directory / "fields/bci/grains.csv")
    circles = np.array([[row["y_px"], row["x_px"], row["radius_px"]] for row in annotations], float) * pixel_size
    _, is_matched = match_particles(detect_and_outline(volume, (6, 19))[:14], circles[:, :2], circles[:, 2])
    assert is_matched.sum() >= 9


@pytest.mark.parametrize("transform", GREY_TRANSFORMS)
def test_detection_is_invariant_to_dtype_brightness_and_polarity(transform, small_stack):
    expected = detect_and_outline(small_stack)
    actual = detect_and_outline(replace(small_stack, data=GREY_TRANSFORMS[transform](small_stack.data)))
    indices, is_matched = match_particles(actual, expected.centres, expected.radius)
    assert len(actual) == len(expected) >= 3
    assert is_matched.all()
    np.testing.assert_allclose(actual.radius[indices], expected.radius, atol=0.15)
    np.testing.assert_allclose(actual.centres[indices], expected.centres, atol=0.4)


@pytest.mark.parametrize("noise", [0, 0.3, 2, 40])
@pytest.mark.parametrize("shape", [(12, 400, 500), (1, 300, 300)])
def test_blank_and_noisy_stacks_have_no_detections(shape, noise):
    background = 120 + np.linspace(0, 30 if noise else 0, shape[2])
    grey = np.random.default_rng(0).normal(background, noise, shape).clip(0, 255).astype(np.uint8)
    assert len(detect_and_outline(gi.Volume(grey, VOXEL_SIZE))) == 0


def test_every_stage_accepts_zero_particles(backend):
    blank = gi.Volume(np.zeros((3, 64, 64), np.uint8), VOXEL_SIZE).to(backend)
    particles = detect_and_outline(blank)
    assert gi.describe(blank, particles).shape[0] == gi.describe(blank, particles, "misp-thesis").shape[0] == 0


def test_touching_grains_are_separated_on_anisotropic_pixels():
    y, x = np.indices((160, 420)) * np.reshape([0.5, 0.25], (2, 1, 1))
    centres = np.array([[30, 30], [30, 54], [50.8, 42]])
    image = np.full(y.shape, 200.0)
    for centre_y, centre_x in centres:
        image -= 120 * np.exp(-(((np.hypot(y - centre_y, x - centre_x) - 11.4) / 0.7) ** 2))
    grains = detect_and_outline(gi.Volume(image, (None, 0.5, 0.25)))
    _, is_matched = match_particles(grains, centres, np.full(3, 12))
    assert len(grains) == 3
    assert is_matched.all()
    np.testing.assert_allclose(grains.radius, 12, atol=0.4)


@pytest.mark.parametrize("radius", [(0, 5), (9, 5), (0.1, 1), (500, 900), (1, np.inf), (np.nan, 4)])
def test_invalid_radius_ranges_are_rejected(radius, small_stack):
    with pytest.raises(gi.InputError, match="radius"):
        gi.detect_spheres(small_stack, radius, "transmitted")


@pytest.mark.parametrize("contrast", [120, 25])
def test_small_grain_that_touches_a_large_sharp_one_is_found(contrast):
    y, x = np.indices((200, 240))
    circles = np.array([(100, 90, 50), (100, 152, 12)])
    image = np.random.default_rng(0).normal(200, 1, y.shape)
    for (centre_y, centre_x, radius), wall_contrast in zip(circles, (120, contrast), strict=True):
        image -= wall_contrast * np.exp(-(((np.hypot(y - centre_y, x - centre_x) - radius + 1) / 1.2) ** 2))
    grains = detect_and_outline(gi.Volume(image, in_pixels=True), (10, 60))
    assert match_particles(grains, circles[:, :2], circles[:, 2])[1].all()
